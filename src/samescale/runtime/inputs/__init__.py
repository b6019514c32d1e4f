"""Converts input paths into a `Study` with a reader for each sample."""
