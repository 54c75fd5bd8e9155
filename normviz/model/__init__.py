"""Open a model without its weights, index it, work out its shapes and constants, and save it."""
