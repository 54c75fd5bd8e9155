"""Measure a model with any choice of another model's changes: what each does alone, and which to take together."""
