"""Compare two models, or a chain and a form of it, and reach a verdict."""
