"""The reason why some nodes do not fold, or why one form of them cannot be had."""

from enum import StrEnum
from typing import Literal

from normviz.graph.index import Node

Setting = Literal["shapes", "max_opset"]


class Code(StrEnum):
    """The refusal codes that any family may give, beside its own. They are stable, and docs/folds.md explains each."""

    UNKNOWN_SHAPE = "unknown-shape"
    NOT_CONSTANT = "not-constant"
    BROADCAST = "broadcast"
    PRECISION = "precision"
    QUANTIZED = "quantized"
    SHARED_TENSOR = "shared-tensor"
    RUNTIME = "runtime"
    LARGE_MEAN = "large-mean"
    SLOWER = "slower"
    MAX_OPSET = "max-opset"
    OPSET_CONVERSION = "opset-conversion"
    OVERLAP = "overlap"
    CONSTANT_INPUT = "constant-input"
    INVALID = "invalid"
    AT_ITS_BEST = "at-its-best"


class Refusal(Exception):  # noqa: N818 (an answer, not an error)
    """Why nodes do not fold: a stable code, the node at fault, and a sentence that uses the model's own names."""

    def __init__(self, code: str, node: Node, reason: str, setting: Setting | None = None) -> None:
        super().__init__(reason)
        self.code, self.node, self.reason = code, node, reason
        self.setting = setting
        """The setting that the reason asks the user to change, if it asks for one."""

    @property
    def is_fault(self) -> bool:
        """Whether the refusal reports an obstacle, and not merely that the nodes already suit the target."""
        return self.code != Code.AT_ITS_BEST
