"""Training signatures: tasks, trainers, cross-validation, multi-cohort training and importing published rules."""
