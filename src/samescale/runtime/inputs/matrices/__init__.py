"""Converting an open table to a matrix of ids, samples and values."""
