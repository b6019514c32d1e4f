"""Out-of-distribution detection: a sample's distance from its study (docs/methods/compatibility.md)."""
