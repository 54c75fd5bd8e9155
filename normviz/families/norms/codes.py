"""The codes of the refusals that only norms, LRN and Clip give."""

from enum import StrEnum


class NormCode(StrEnum):
    """Why a look-alike of a norm, LRN or Clip does not fold. The values are stable, and docs/folds.md explains each."""

    BATCH_POOLED = "batch-pooled"
    LAYOUT = "layout"
    AXES_DIFFER = "axes-differ"
    STATISTIC = "statistic"
    NUMERATOR = "numerator"
    EPSILON = "epsilon"
    FLOOR = "floor"
    FOREIGN_OP = "foreign-op"
    WINDOW = "window"
    BOUNDS = "bounds"
