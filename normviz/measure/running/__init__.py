"""Run a model in one way: on a provider, with or without optimizations, in some arithmetic."""
