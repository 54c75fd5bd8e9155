"""The form `instance-norm`: InstanceNormalization for a norm of another kind."""

from normviz.families.norms.forms.native import Native
from normviz.families.norms.meaning import Meaning


class InstanceNorm(Native):
    """InstanceNormalization: y = γ · (x − mean) / √(variance + ε) + β, per sample and channel over all later axes.

    It fits a GroupNorm with one channel to a group, and a LayerNorm over all axes after the channels whose γ and
    β are per channel. There must be such a later axis, and the number of channels must be known. Every opset has it.
    """

    name = "instance-norm"

    @property
    def meaning(self) -> Meaning:
        assert self.finding.per_channel
        return self.finding.per_channel

    def fits(self) -> bool:
        return self.finding.per_channel is not None

    def is_written(self) -> bool:
        return False
