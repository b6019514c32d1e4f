"""Importing a published rule or a fitted linear model as a signature."""
