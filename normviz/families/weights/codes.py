"""The codes of the refusals that only the family `weights` gives."""

from enum import StrEnum


class WeightsCode(StrEnum):
    """The values are stable, and docs/weights.md explains each."""

    PADDING = "padding"
    CHANNEL_AXIS = "channel-axis"
    TRAINING = "training"
    NO_LAYER = "no-layer"
