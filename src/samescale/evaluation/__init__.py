"""Validation on an independent cohort, and resampling estimates of consistency and stability."""
