"""What to measure on, and how much difference to allow."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from onnx import TensorProto

from normviz.errors import NormvizError
from normviz.measure.inputs import Inputs

TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "quantized": 4e-2}
"""The relative error that passes, by precision."""


@dataclass(frozen=True)
class Options:
    inputs: Inputs | None = None
    providers: str | Sequence[str] | None = None
    tolerance: float | None = None
    seed: int = 0
    speed: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.providers, str | Iterable | None):
            raise NormvizError(f"A provider is a name such as 'cpu' or 'cuda', not {type(self.providers).__name__}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise NormvizError(f"The seed must be a whole number, 0 or more, not {self.seed!r}.")
        if self.tolerance is not None and not (isinstance(self.tolerance, Real) and self.tolerance >= 0):
            raise NormvizError(f"The tolerance is a share of an output's peak, such as 1e-4, not {self.tolerance!r}.")

    def tolerance_for(self, precision: str) -> float:
        return TOLERANCES[precision] if self.tolerance is None else self.tolerance


def precision_of(dtypes: Collection[int]) -> str:
    if TensorProto.BFLOAT16 in dtypes:
        return "bfloat16"
    return "float16" if TensorProto.FLOAT16 in dtypes else "float32"
