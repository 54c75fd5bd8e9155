"""What to measure on, and how much difference to allow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from normviz.errors import NormvizError
from normviz.measure.inputs.given import Inputs

TOLERANCES = {"exact": 0.0, "float32": 1e-4, "float16": 1e-2, "quantized": 4e-2, "bfloat16": 5e-2}
"""The relative error that passes, by precision, from the finest to the coarsest."""

Dims = Mapping[str, int]
"""Sizes for generated inputs, by the names of their dynamic axes."""


@dataclass(frozen=True)
class Options:
    inputs: Inputs | None = None
    providers: str | Sequence[str] | None = None
    tolerance: float | None = None
    seed: int = 0
    speed: bool = True
    dims: Dims | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.providers, str | Iterable | None):
            raise NormvizError(f"A provider is a name such as 'cpu' or 'cuda', not {type(self.providers).__name__}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise NormvizError(f"The seed must be a whole number, 0 or more, not {self.seed!r}.")
        if self.tolerance is not None and not (isinstance(self.tolerance, Real) and self.tolerance >= 0):
            raise NormvizError(f"The tolerance is a share of an output's peak, such as 1e-4, not {self.tolerance!r}.")
        if self.dims is not None and not _are_dims(self.dims):
            raise NormvizError(f"dims= takes whole numbers by name, such as {{'past': 128}}, not {self.dims!r}.")

    def tolerance_for(self, precision: str) -> float:
        return TOLERANCES[precision] if self.tolerance is None else self.tolerance

    def is_strict(self, precision: str) -> bool:
        """A tolerance below the default is taken at its word: rounding then excuses nothing."""
        return precision == "exact" or self.tolerance_for(precision) < TOLERANCES[precision]


def _are_dims(dims: object) -> bool:
    return isinstance(dims, Mapping) and all(
        isinstance(name, str) and isinstance(size, Integral) and int(size) >= 0 for name, size in dims.items()
    )
