"""The findings of the family `activations`."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from normviz.families.activations.gates import Gated, Number
from normviz.files.weights import Array
from normviz.graph.facts import ROUNDING
from normviz.rewrite.finding import Finding

KINDS = ("Gelu", "Swish", "HardSwish", "Mish", "Softmax", "RMSNormalization")

NEAR = 0.01
"""The relative error up to which a constant makes a fold approximate. Beyond it, the nodes are a look-alike."""

_ROUNDINGS = 3
"""How many roundings a true constant may have suffered, since a chain may hold it as a product of stored numbers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SpeltOut(Finding):
    """Nodes that spell out an op with one input in basic ops, or that resemble such an op."""

    @property
    @abstractmethod
    def formula(self) -> str:
        """The op's definition, as a lesson writes it."""

    @abstractmethod
    def by_definition(self, x: Array) -> Array:
        """The result of the op on a small tensor, computed from its definition."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(SpeltOut):
    """Nodes that multiply x by a gate."""

    gated: Gated

    @property
    def kind(self) -> str:
        return self.gated.op

    @property
    def particulars(self) -> str:
        return ", ".join(filter(None, [self.gated.title, "" if self.gain == 1 else f"times {self.gain:.4g}"]))

    @property
    def gain(self) -> float:
        """The number by which the op's result is multiplied. One that is near 1 is taken to be meant as 1."""
        return 1.0 if abs(self.gated.gain - 1) <= NEAR else self.gated.gain

    @property
    def furthest_off(self) -> Number | None:
        """The constant that is furthest from its true value, or None if all are right to within rounding."""
        numbers = (*self.gated.numbers, Number("factor on the whole result", self.gated.gain, self.gain))
        worst = max(numbers, key=lambda number: number.error)
        return worst if worst.error > _ROUNDINGS * ROUNDING[self.dtype] else None

    @property
    def difference(self) -> str:
        """A sentence on the constant that is furthest from its true value. It is empty if all are true."""
        if (number := self.furthest_off) is None:
            return ""
        digits = 8 if f"{number.found:.8g}" != f"{number.true:.8g}" else 15
        return f"The {number.name} is {number.found:.{digits}g} here, and {number.true:.{digits}g} in {self.kind}."

    @property
    def deviation(self) -> str | None:
        if self.refusal or (number := self.furthest_off) is None:
            return None
        return f"{self.difference} That is a relative difference of {number.error:.1g}."

    @property
    def formula(self) -> str:
        return self.gated.formula if self.gain == 1 else f"{self.gain:.4g} · {self.gated.formula}"

    def by_definition(self, x: Array) -> Array:
        return np.asarray(self.gain * x * self.gated.gate(x))


@dataclass(frozen=True, eq=False, kw_only=True)
class SpeltSoftmax(SpeltOut):
    """Nodes that divide exponentials by their sum along one axis, which is counted from the end."""

    axis: int = -1

    kind = "Softmax"
    formula = "exp(x) / sum(exp(x))"

    @property
    def particulars(self) -> str:
        return "" if self.refusal else f"axis {self.axis}"

    def by_definition(self, x: Array) -> Array:
        exponentials = np.exp(x - x.max(self.axis, keepdims=True))
        return np.asarray(exponentials / exponentials.sum(self.axis, keepdims=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledL2Norm(SpeltOut):
    """Nodes that divide by the L2 norm along one axis of C channels, and multiply by √C times `scale`."""

    axis: int
    scale: Array
    floor: float
    """The number with which the chain keeps the norm above 0."""

    kind = "RMSNormalization"
    formula = "γ · x / √(mean(x²) + ε)"

    @property
    def epsilon(self) -> float:
        """The ε with which RMSNormalization divides a vector near 0 by the same number as the chain does."""
        return max(self.floor**2 / self.scale.size, float(np.finfo(np.float32).tiny))

    @property
    def particulars(self) -> str:
        return f"{self.scale.size} channels, from an L2 norm"

    @property
    def deviation(self) -> str:
        if not self.floor:
            return "For a vector of zeros the chain gives NaN, and RMSNormalization gives zeros."
        return (
            f"The chain keeps the L2 norm above 0 with {self.floor:.3g}, and RMSNormalization with an epsilon under "
            f"the root, so results differ wherever the norm is not far above {self.floor:.3g}."
        )

    def by_definition(self, x: Array) -> Array:
        """RMSNormalization of a small tensor. Its sum of squares is divided by the model's own number of channels."""
        rows = np.moveaxis(x, self.axis, -1)
        root = np.sqrt((rows**2).sum(-1, keepdims=True) / self.scale.size + self.epsilon)
        return np.asarray(np.moveaxis(self.scale[: rows.shape[-1]] * rows / root, -1, self.axis))
