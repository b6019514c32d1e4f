"""Feature ids and gene symbols."""
