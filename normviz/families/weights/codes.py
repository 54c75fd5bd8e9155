"""The codes of the refusals that only the family `weights` gives."""

from enum import StrEnum


class WeightsCode(StrEnum):
    """Why a scaling cannot move into a layer. The values are stable, and docs/weights.md explains each."""

    PADDING = "padding"
    CHANNEL_AXIS = "channel-axis"
    TRAINING = "training"
    NO_LAYER = "no-layer"
