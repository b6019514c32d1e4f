"""Sample sources. Each provides sample names, a design, and a reader for each sample."""
