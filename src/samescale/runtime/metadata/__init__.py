"""Sample sheets: joining them to samples, and reading classes, patients and follow-up."""
