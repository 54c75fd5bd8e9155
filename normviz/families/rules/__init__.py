"""The user's own rules: their syntax, and where a model has what they look for."""
