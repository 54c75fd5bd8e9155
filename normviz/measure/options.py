"""What to measure on, and how much difference to allow."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

from numpy.typing import ArrayLike

from normviz.errors import NormvizError

TOLERANCES = {"exact": 0.0, "float32": 1e-4, "float16": 1e-2, "quantized": 4e-2, "bfloat16": 5e-2}
"""The relative error that passes, by precision, from the finest to the coarsest."""

OneSample = Mapping[str, ArrayLike] | str | os.PathLike[str]
Inputs = OneSample | Sequence[OneSample]

Dims = Mapping[str, int]
"""Sizes for generated inputs, by the names of their dynamic axes."""


@dataclass(frozen=True)
class Options:
    """The settings of a measurement: its inputs, providers and tolerance, and what to measure besides the outputs."""

    inputs: Inputs | None = None
    providers: str | Sequence[str] | None = None
    """The execution providers that the user has named. Nothing passes unless they all start."""
    tolerance: float | None = None
    seed: int = 0
    speed: bool = True
    dims: Dims | None = None
    values: Mapping[str, ArrayLike] = field(default_factory=dict)
    """Values for some of the inputs, which replace those of every sample."""
    usual_providers: Sequence[str] = ()
    """The providers to try if the user has named none. If this is empty too, the CPU and any GPU are tried."""
    drift: bool = True
    """Whether to measure how far the models are apart at inner tensors too. No verdict depends on that."""
    converted_to: str = "exact"
    """The precision that the second model was converted to on purpose, if any. Its tolerance then holds strictly."""

    def __post_init__(self) -> None:
        if not isinstance(self.providers, str | Iterable | None):
            raise NormvizError(f"A provider is a name such as 'cpu' or 'gpu', not {type(self.providers).__name__}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise NormvizError(f"The seed must be a whole number, 0 or more, not {self.seed!r}.")
        if self.tolerance is not None and not (isinstance(self.tolerance, Real) and self.tolerance >= 0):
            raise NormvizError(f"The tolerance is a share of an output's peak, such as 1e-4, not {self.tolerance!r}.")
        if self.dims is not None and not _are_dims(self.dims):
            raise NormvizError(f"dims= takes whole numbers by name, such as {{'past': 128}}, not {self.dims!r}.")

    @property
    def is_chosen(self) -> bool:
        """Whether the user has given any inputs, values or sizes."""
        return bool(listed(self.inputs) or self.values or self.dims)

    @property
    def wanted_providers(self) -> list[str]:
        named = [self.providers] if isinstance(self.providers, str) else self.providers
        return list(named or self.usual_providers or ("cpu", "gpu"))

    def tolerance_for(self, precision: str) -> float:
        return TOLERANCES[precision] if self.tolerance is None else self.tolerance

    def is_strict(self, precision: str) -> bool:
        """Whether rounding may not excuse an error: for exact outputs, a conversion, or a lowered tolerance."""
        return (
            precision == "exact"
            or self.converted_to != "exact"
            or self.tolerance_for(precision) < TOLERANCES[precision]
        )


def _are_dims(dims: object) -> bool:
    return isinstance(dims, Mapping) and all(
        isinstance(name, str) and isinstance(size, Integral) and int(size) >= 0 for name, size in dims.items()
    )


def listed(inputs: Inputs | None) -> list[OneSample]:
    if isinstance(inputs, list | tuple):
        return list(inputs)
    return [] if inputs is None else [inputs]  # type: ignore[list-item]
