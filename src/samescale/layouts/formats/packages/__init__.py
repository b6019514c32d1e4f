"""Bioconductor's layout packages."""
