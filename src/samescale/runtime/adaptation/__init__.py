"""Adapting a signature to another laboratory or platform: location-scale transfer under label shift."""
