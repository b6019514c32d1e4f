"""The Signature, its file, and diagnosing with it."""
