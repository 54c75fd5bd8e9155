"""A layer of a few channels, with the constants of a real one, for the lesson to work through."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from normviz.families.weights.merge import Merge
from normviz.families.weights.scaling import Scaling
from normviz.files.weights import Array

_WEIGHT = np.array([[2.0, -1], [1, 3], [-2, 4]])
"""Three output channels and two input channels, so that the two sides cannot be mixed up."""
_INPUT = np.array([3.0, 2])


@dataclass(frozen=True)
class TinyLayer:
    """The function after(gain · weight · before(x) + bias) on vectors, and the weight and the bias that do the same."""

    x: Array
    before: Scaling
    weight: Array
    bias: Array | None
    after: Scaling
    gain: float

    @classmethod
    def of(cls, merge: Merge) -> Self:
        layer = merge.layer
        weight = _WEIGHT[: layer.outputs.size, : layer.inputs.size]
        outputs, inputs = weight.shape
        bias = None
        if layer.bias is not None:  # That of a Gemm may also vary along the other axis, or along neither.
            whole = layer.bias + layer.beside_bias(np.zeros(layer.outputs.size))
            bias = (whole[:, 0] if whole.ndim > 1 and layer.outputs.axis == -2 else whole.ravel())[:outputs]
        return cls(
            _INPUT[:inputs], _first(merge.before, inputs), weight, bias, _first(merge.after, outputs), layer.gain
        )

    @property
    def entering(self) -> Array:
        """The input of the layer."""
        return np.asarray(self.before.scale * self.x + self.before.shift)

    @property
    def leaving(self) -> Array:
        """The result of the layer."""
        return np.asarray(self.gain * self.weight @ self.entering + (0 if self.bias is None else self.bias))

    @property
    def y(self) -> Array:
        return np.asarray(self.after.scale * self.leaving + self.after.shift)

    @property
    def new_weight(self) -> Array:
        return np.asarray(self.after.scale[:, None] * self.weight * self.before.scale)

    @property
    def new_bias(self) -> Array:
        inner = self.gain * self.weight @ self.before.shift + (0 if self.bias is None else self.bias)
        return np.asarray(self.after.scale * inner + self.after.shift)


def _first(side: Scaling, count: int) -> Scaling:
    """The same scaling, for its first few channels alone."""
    return Scaling(count, side.nodes, tuple(each._replace(values=each.values[:count]) for each in side.operations))
