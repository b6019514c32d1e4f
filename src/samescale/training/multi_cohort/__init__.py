"""Training on several cohorts: joining them by gene, centring them, and leaving one out at a time."""
