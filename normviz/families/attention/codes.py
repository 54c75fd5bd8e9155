"""The codes of the refusals that only the family `attention` gives."""

from enum import StrEnum


class AttentionCode(StrEnum):
    """Why a look-alike of an attention or a rotary embedding does not fold. docs/attention.md explains each."""

    SOFTMAX_AXIS = "softmax-axis"
    HEADS = "heads"
    FOREIGN_OP = "foreign-op"
    MASK = "mask"
    ROTATION = "rotation"
    TABLE = "table"
