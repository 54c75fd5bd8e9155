"""The audit: what breaks when a model runs in float16, and what fixes that."""
