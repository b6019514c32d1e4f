"""Diagnosing a single sample of another platform, from its ranks and the signature alone (docs/methods/transfer.md)."""
