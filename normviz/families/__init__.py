"""The families of folds, one folder for each. The user's rules are families too, but are given and not registered."""

from normviz.families import activations, attention, norms, weights
from normviz.families.registry import register

__all__ = ["register"]

register(norms.FAMILY)
register(weights.FAMILY)
register(activations.FAMILY)
register(attention.FAMILY)
