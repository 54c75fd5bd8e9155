"""Open a model without its weights, tell whether it is damaged, and save it atomically."""
