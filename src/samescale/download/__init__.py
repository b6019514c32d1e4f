"""HTTP downloads, and fetching series and gene annotation from GEO."""
