"""All that one comparison measured, and the rules by which it is judged."""

from dataclasses import dataclass, field
from enum import StrEnum

from normviz.measure.metrics import Difference, Timing

_WORSE = 4


class Drawback(StrEnum):
    """What speaks against a change on one provider."""

    FAILS = "fails"
    DIFFERS = "differs"
    NANS = "nans"
    LESS_ACCURATE = "less-accurate"
    SLOWER = "slower"


@dataclass(frozen=True)
class Probe:
    """One form on one kind of input."""

    name: str
    offset: float | None
    """The input's mean as a multiple of its deviation; None for a constant input."""
    difference: Difference
    """After against before."""
    error_before: Difference
    """Against float64 NumPy."""
    error_after: Difference
    decides: bool
    """Whether the verdict rests on it. Extreme inputs only warn."""
    mean: int | None = None
    """For random inputs of deviation 1, their mean."""
    is_real: bool = False
    """Whether the input is what reached the chain in a run of the model."""

    @property
    def adds_nans(self) -> bool:
        return self.difference.nans_after > self.difference.nans_before

    def is_worse(self, tolerance: float) -> bool:
        return self.error_after.relative_error > max(tolerance, _WORSE * self.error_before.relative_error)

    def is_better(self, tolerance: float) -> bool:
        return self.error_before.relative_error > max(tolerance, _WORSE * self.error_after.relative_error)


@dataclass(frozen=True)
class Kernel:
    """All runs of one op on one provider during one run of a model."""

    op: str
    provider: str
    count: int
    seconds: float


@dataclass(frozen=True)
class Run:
    """The results on one execution provider."""

    provider: str
    unavailable: str | None = None
    """Why the provider did not start, and the fix. Then nothing else is set."""
    failure: str | None = None
    """Why the model "after" does not run, although the one "before" does."""
    outputs: tuple[Difference, ...] = ()
    against_cpu: tuple[Difference, ...] = ()
    """The outputs "after" on this provider against those on the CPU."""
    probes: tuple[Probe, ...] = ()
    drift: tuple[Difference, ...] = ()
    """The difference at the output of each fold, in graph order."""
    timing: Timing | None = None
    kernels: dict[str, tuple[Kernel, ...]] = field(default_factory=dict)
    """What really ran, under "before" and "after"."""
    norm_share: float | None = None
    """The part of the time "before" that the norms take."""

    def on_cpu(self, side: str) -> int:
        """How many nodes fell back from this provider to the CPU."""
        return sum(kernel.count for kernel in self.kernels.get(side, ()) if kernel.provider != self.provider)

    def probe_at(self, mean: int) -> Probe | None:
        return next((probe for probe in self.probes if probe.mean == mean), None)

    @property
    def difference(self) -> float:
        """The largest relative error that the verdict rests on."""
        deciding = [*self.outputs, *(probe.difference for probe in self.probes if probe.decides)]
        return max((difference.relative_error for difference in deciding), default=0)

    def drawbacks(self, tolerance: float) -> list[Drawback]:
        holds = {
            Drawback.FAILS: bool(self.failure or self.unavailable),
            Drawback.DIFFERS: self.difference > tolerance or any(output.mismatch for output in self.outputs),
            Drawback.NANS: any(output.nans_before for output in self.outputs),
            Drawback.LESS_ACCURATE: any(probe.is_worse(tolerance) for probe in self.probes),
            Drawback.SLOWER: self.timing is not None and self.timing.may_be_slower,
        }
        return [drawback for drawback, is_so in holds.items() if is_so]


@dataclass(frozen=True, repr=False)
class Evidence:
    subject: str
    precision: str
    tolerance: float
    inputs: dict[str, str]
    """What each input was, in words."""
    runs: tuple[Run, ...]
    """One for each provider, unavailable ones included."""
    runtime: str
    """The version of ONNX Runtime."""
    notes: tuple[str, ...] = ()
    folds: tuple["Evidence", ...] = ()
    """Checks of single folds. If there are any, the verdict rests on them and not on the outputs' values."""

    def on(self, provider: str) -> Run:
        return next(run for run in self.runs if run.provider == provider)

    @property
    def completed(self) -> list[Run]:
        return [run for run in self.runs if not run.unavailable]

    @property
    def outputs(self) -> tuple[Difference, ...]:
        """On the first provider that started."""
        return self.completed[0].outputs if self.completed else ()

    @property
    def timing(self) -> Timing | None:
        """On the first provider that started."""
        return self.completed[0].timing if self.completed else None

    @property
    def difference(self) -> float:
        """The largest relative error that the verdict rests on."""
        return max((part.difference for part in self.folds or self.runs), default=0)

    @property
    def passed(self) -> bool:
        if any(run.failure or any(output.mismatch for output in run.outputs) for run in self.runs):
            return False
        return all(fold.passed for fold in self.folds) if self.folds else self.difference <= self.tolerance
