"""The family `norms`."""
