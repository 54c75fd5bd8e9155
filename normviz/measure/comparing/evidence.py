"""All that one comparison measured, and the verdict that follows from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from normviz.measure.metrics import Difference
from normviz.measure.running.starting import RUN_CUDA_OPS
from normviz.measure.timing.speed import Kernel, Timing

Verdict = Literal["same", "better", "different", "inconclusive"]

WORSE = 4
"""Two errors within this factor of each other are alike."""

FAR = 10
"""An error of this many tolerances is no matter of rounding."""


def one_pass_error(offset: float) -> float:
    """What CUDA's GroupNorm loses on a group whose mean is this many deviations: on an H100, 1e-2 at 100."""
    return 1e-6 * offset * offset


class Outcome(StrEnum):
    """Of one output on one set of inputs. Of those on several sets, the first in this order counts."""

    DIFFERENT = "different"
    MAGNIFIED = "magnified"
    """It differs, but so does the original when it is nudged."""
    BROKEN = "broken"
    """The original is nothing like its result in float64, and the change is not much nearer."""
    BETTER = "better"
    SAME = "same"
    NOT_FINITE = "not-finite"
    NONE_SELECTED = "none-selected"
    """It is empty, as a detector's boxes are on noise."""
    EMPTY = "empty"

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


@dataclass(frozen=True, kw_only=True)
class Output(Difference):
    """After against before, and what was made of that."""

    outcome: Outcome
    precision: str
    tolerance: float
    sample: str
    """The name of the inputs."""
    error_before: float | None = None
    """Against the original in float64, where that was run."""
    error_after: float | None = None
    nudged: float | None = None
    """How far the original moves under a rounding-sized nudge, where that was tried."""


@dataclass(frozen=True)
class Probe:
    """One form on one kind of input."""

    name: str
    offset: float | None
    """The input's mean as a multiple of its deviation; None for a constant input."""
    difference: Output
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
    group_offset: float | None = None
    """For real activations and a one-pass variance: the most deviations by which any group's mean lies from zero."""

    @property
    def adds_nans(self) -> bool:
        return self.difference.nans_after > self.difference.nans_before

    def is_worse(self, tolerance: float) -> bool:
        return self.error_after.error > max(tolerance, WORSE * self.error_before.error)

    def is_better(self, tolerance: float) -> bool:
        return self.error_before.error > max(tolerance, WORSE * self.error_after.error)


@dataclass(frozen=True)
class Run:
    """The results on one execution provider."""

    provider: str
    unavailable: str | None = None
    """Why the provider did not start, and the fix. Then nothing else is set."""
    failure: str | None = None
    """Why the model "after" does not run, although the one "before" does."""
    unchecked: str | None = None
    """Why the chain "before" does not run, so that there is nothing to compare with."""
    no_kernel: str | None = None
    """Which op of a rule the provider lacks, so that the rule cannot be checked there."""
    lacks_real: bool = False
    """Whether it is a rule's form, and random inputs were all that it could be tried on."""
    is_stand_in: bool = False
    """Whether the provider lacks kernels of the model "after", so that their plain equivalents ran."""
    outputs: tuple[Output, ...] = ()
    """Each on the inputs that count for it."""
    against_cpu: tuple[Difference, ...] = ()
    """The outputs "after" on this provider against those on the CPU."""
    probes: tuple[Probe, ...] = ()
    drift: tuple[Difference, ...] = ()
    """The difference at the output of each fold, in graph order."""
    parting: Difference | None = None
    """If the outputs cannot tell: the first of those that a nudge does not explain."""
    unrounded: float | None = None
    """For 16-bit models on the CPU: Δ as that provider runs the files, with no rounding between nodes."""
    timing: Timing | None = None
    kernels: Mapping[str, tuple[Kernel, ...]] = field(default_factory=dict)
    """What really ran, under "before" and "after"."""
    norm_share: float | None = None
    """The part of the time "before" that the norms take."""
    fallbacks: int = 0
    """How many more nodes compute on the CPU after the change, in place of the provider."""
    copies: int = 0
    """How many more copies to and from the device there are."""

    @property
    def deciding(self) -> list[Output]:
        return [probe.difference for probe in self.probes if probe.decides] or list(self.outputs)

    @property
    def rests_on_folds(self) -> bool:
        """Whether the outputs cannot tell, although nothing is wrong with them."""
        outcomes = {output.outcome for output in self.outputs}
        return bool(outcomes & {Outcome.MAGNIFIED, Outcome.NONE_SELECTED}) or outcomes == {Outcome.EMPTY}

    @property
    def group_offset(self) -> float | None:
        return max((probe.group_offset for probe in self.probes if probe.group_offset is not None), default=None)

    def probe_at(self, mean: int) -> Probe | None:
        return next((probe for probe in self.probes if probe.mean == mean), None)

    def verdict(self) -> Verdict:
        """Single folds aside."""
        outcomes = {output.outcome for output in self.deciding}
        if self.failure or Outcome.DIFFERENT in outcomes:
            return "different"
        if self.probes:  # An input on which both give NaN, say, leaves the others to tell.
            shows_nothing = outcomes.isdisjoint((Outcome.SAME, Outcome.BETTER))
        else:
            shows_nothing = not outcomes or not outcomes.isdisjoint((Outcome.BROKEN, Outcome.NOT_FINITE))
        if shows_nothing:
            return "inconclusive"
        return "better" if Outcome.BETTER in outcomes else "same"


@dataclass(frozen=True)
class Divergence:
    """How two models part along their changed regions, which go by their place in a diff's list."""

    errors: Mapping[int, float]
    """At the results of those regions that could be measured."""
    origin: int | None = None
    """The first at which they part and do not meet again. None unless the outputs differ."""
    tensor: str = ""
    """The result of that region, by its name in the first model."""
    is_sure: bool = True
    """False if a region on the way there could not be measured."""
    summary: str = ""
    """What has changed there."""


@dataclass(frozen=True, repr=False)
class Evidence:
    subject: str
    precision: str
    """The coarsest of any output."""
    tolerance: float
    inputs: dict[str, str]
    """What each input of the first sample was, in words."""
    runs: tuple[Run, ...]
    """One for each provider, unavailable ones included."""
    runtime: str
    """The version of ONNX Runtime."""
    notes: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    """The names of the sets of inputs."""
    folds: tuple[Evidence, ...] = ()
    """The check of each accepted fold alone."""
    match: str | None = None
    """In one of those, the id of its match."""
    fingerprint: str = ""
    """Equal for equal inputs of the user's. Empty if there were none."""
    makes_runnable: bool = False
    """Whether the runtime cannot run the original, so that definitions of ops stood in."""
    makes_portable: bool = False
    """Whether the original is a norm that a lowered model cannot keep."""
    is_for_cuda: bool = False
    """Whether the change is written for CUDA's kernels."""
    divergence: Divergence | None = None
    """For two files, if they were aligned."""

    def on(self, provider: str) -> Run:
        return next(run for run in self.runs if run.provider == provider)

    @property
    def completed(self) -> list[Run]:
        return [run for run in self.runs if not run.unavailable]

    @property
    def outputs(self) -> tuple[Output, ...]:
        """On the first provider that started."""
        return self.completed[0].outputs if self.completed else ()

    @property
    def timing(self) -> Timing | None:
        """On the first provider that started."""
        return self.completed[0].timing if self.completed else None

    @property
    def rests_on_folds(self) -> bool:
        return any(run.rests_on_folds for run in self.runs)

    @property
    def lacks_cuda(self) -> bool:
        """Whether it is written for CUDA's kernels, and these have not run."""
        return self.is_for_cuda and not any(run.provider in RUN_CUDA_OPS for run in self.completed)

    @property
    def group_offset(self) -> float | None:
        """The largest of any probe, in its folds too."""
        offsets = [*(run.group_offset for run in self.runs), *(fold.group_offset for fold in self.folds)]
        return max((offset for offset in offsets if offset is not None), default=None)

    @property
    def may_cancel(self) -> bool:
        """Whether a one-pass variance that has not run would be far off on its real activations."""
        offsets = [run.group_offset or 0 for run in self.runs]
        return self.lacks_cuda and one_pass_error(max(offsets, default=0)) > FAR * self.tolerance

    @property
    def parting(self) -> Difference | None:
        """Where inner tensors part for no reason that was found. A fold that is better is such a reason."""
        if any(fold.verdict == "better" for fold in self.folds):
            return None
        return next((run.parting for run in self.runs if run.parting), None)

    @property
    def difference(self) -> float:
        """The largest error that the verdict rests on."""
        if self.parting:
            return self.parting.error
        if self.rests_on_folds and self.folds:
            alike = [fold for fold in self.folds if fold.verdict != "better"]
            return max(fold.difference for fold in alike or self.folds)
        return max((output.error for run in self.runs for output in run.deciding), default=0)

    @property
    def verdict(self) -> Verdict:
        found = set(self._verdicts())
        order: tuple[Verdict, ...] = ("different", "inconclusive", "better", "same")
        return next((verdict for verdict in order if verdict in found), "inconclusive")

    @property
    def passed(self) -> bool:
        return self.verdict in ("same", "better")

    def _verdicts(self) -> Iterator[Verdict]:
        yield from (run.verdict() for run in self.completed)
        # That one fold is better does not make the model's outputs so.
        yield from (fold.verdict for fold in self.folds if not fold.passed)
        if self.may_cancel or (self.rests_on_folds and not self.folds):
            yield "inconclusive"
        if self.parting:
            yield "different"
