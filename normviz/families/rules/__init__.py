"""The user's own rewrite rules: their syntax, and the search for their patterns in a model."""
