"""Reading chip layouts, and finding them beside the arrays, in the cache or by download."""
