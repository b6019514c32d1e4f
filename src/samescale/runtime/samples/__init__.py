"""Samples, their design, their fingerprints, and the store that contains them."""
