"""The views and HTML reports of diagnoses and signatures, and the blocks and templates that all reports share."""
