"""Intervals, agreement and survival statistics on plain arrays, independent of samples and files."""
