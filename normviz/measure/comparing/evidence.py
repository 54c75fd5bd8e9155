"""All that one comparison measured, and the verdict that follows from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from normviz.measure.locating.locator import Origin
from normviz.measure.metrics import Difference
from normviz.measure.mixing.ranking import Ranking
from normviz.measure.precision import one_pass_error
from normviz.measure.timing.speed import Kernel, Timing
from normviz.providers.catalogue import has_kernels_of

Verdict = Literal["same", "better", "different", "inconclusive"]

WORSE = 4
"""One error counts as worse than another only if it is more than this many times as large."""

FAR = 10
"""An error of this many times the tolerance is too large to be put down to rounding."""


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of the verdicts. If there are none, nothing was checked, and the result is "inconclusive"."""
    order: tuple[Verdict, ...] = ("different", "inconclusive", "better", "same")
    return min(verdicts, key=order.index, default="inconclusive")


class Outcome(StrEnum):
    """How one output compares on one set of inputs. Over several sets, the outcome that is listed first here counts."""

    DIFFERENT = "different"
    MAGNIFIED = "magnified"
    """The output differs, but so does the original's own when it is *nudged*: perturbed by as much as rounding does."""
    BROKEN = "broken"
    """The original is far from its own result in float64, and the changed model is not much nearer to that."""
    BETTER = "better"
    SAME = "same"
    NOT_FINITE = "not-finite"
    NONE_SELECTED = "none-selected"
    """The output is empty because the model selected nothing, as a detector finds no boxes in noise."""
    EMPTY = "empty"

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


_APART = (Outcome.DIFFERENT, Outcome.MAGNIFIED)


@dataclass(frozen=True, kw_only=True)
class Output(Difference):
    """The difference between one output before and after a change, with the outcome that it was given."""

    outcome: Outcome
    precision: str
    tolerance: float
    sample: str
    """The name of the set of inputs on which the output was measured."""
    error_before: float | None = None
    """The original's error against its own result in float64, if that was computed."""
    error_after: float | None = None
    """The changed model's error against the original's result in float64, if that was computed."""
    nudged: float | None = None
    """How far the original's output moves when its inputs are perturbed by a rounding step, if that was tried."""
    choices: int = 0
    """For logits, the number of rows, of which each has a top choice."""
    changed_choices: int = 0
    """For logits, the number of rows whose top choice has changed."""


@dataclass(frozen=True)
class Probe:
    """The comparison of one form with its chain on one kind of input."""

    name: str
    offset: float | None
    """The input's mean as a multiple of its deviation; None for a constant input."""
    difference: Output
    """The form's output against the chain's."""
    error_before: Difference
    """The chain's error against the reference result in float64."""
    error_after: Difference
    decides: bool
    """Whether the verdict depends on this probe. Extreme inputs only give warnings."""
    mean: int | None = None
    """The mean of the input, if that is random with a standard deviation of 1."""
    is_real: bool = False
    """Whether the input is what reached the chain in a run of the model."""
    group_offset: float | None = None
    """The largest distance of any group's mean from zero, in standard deviations.

    It is measured only on real activations, and for a form with a one-pass variance.
    """

    @property
    def adds_nans(self) -> bool:
        return self.difference.nans_after > self.difference.nans_before

    def is_worse(self, tolerance: float) -> bool:
        return self.error_after.error > max(tolerance, WORSE * self.error_before.error)

    def is_better(self, tolerance: float) -> bool:
        return self.error_before.error > max(tolerance, WORSE * self.error_after.error)


@dataclass(frozen=True)
class DefaultSession:
    """The results of the changed model as users run it, with the runtime's optimizations on."""

    outputs: tuple[Output, ...]
    failure: str | None = None
    """Why the changed model does not run in a default session. There are then no outputs."""
    is_shared: bool = False
    """Whether the original fails in a default session too."""
    is_to_blame: bool = False
    """Whether the failure is the change's fault. A provider may lack the types that a conversion is meant to have."""
    spoilt: Output | None = None
    """The output that the default session gets most wrong, against the same model with optimizations off."""

    def verdicts(self) -> Iterator[Verdict]:
        if self.failure and not self.is_shared:
            yield "different" if self.is_to_blame else "inconclusive"
        for output in self.outputs:
            if output.outcome == Outcome.DIFFERENT:
                yield "different"
            elif output.outcome == Outcome.BROKEN and output.error > output.tolerance:
                yield "inconclusive"


@dataclass(frozen=True)
class OnProvider:
    """The results on one execution provider."""

    provider: str
    unavailable: str | None = None
    """Why the provider did not start, and the fix. Then it has no results."""
    is_named: bool = False
    """Whether the provider did not start although the user asked for it by name."""
    failure: str | None = None
    """Why the model "after" does not run, although the one "before" does."""
    unchecked: str | None = None
    """Why the chain "before" does not run, so that there is nothing to compare with."""
    no_kernel: str | None = None
    """Which op of a rule the provider lacks, so that the rule cannot be checked there."""
    lacks_real: bool = False
    """Whether the form comes from a user's rule, and no real activations could confirm or refute it."""
    lacks_given: bool = False
    """Whether the form has a hazard that only the user's own inputs can show, and was not tried on any."""
    is_stand_in: bool = False
    """Whether the provider lacks kernels of the model "after", so that their plain equivalents ran."""
    outputs: tuple[Output, ...] = ()
    """The comparison of each output with optimizations off, on the set of inputs with the worst outcome."""
    default: DefaultSession | None = None
    against_cpu: tuple[Output, ...] = ()
    """The outputs "after" on this provider against those on the CPU."""
    probes: tuple[Probe, ...] = ()
    drift: tuple[Difference, ...] = ()
    """The difference at the output of each fold, in graph order."""
    timing: Timing | None = None
    kernels: Mapping[str, tuple[Kernel, ...]] = field(default_factory=dict)
    """The kernels that really ran, under the keys "before" and "after"."""
    norm_share: float | None = None
    """The share of the original's time that its norms take."""
    fallbacks: int = 0
    """How many more nodes compute on the CPU after the change, in place of the provider."""
    copies: int = 0
    """How many more copies to and from the device there are."""

    @property
    def unoptimized(self) -> list[Output]:
        """The outputs with optimizations off on which the verdict rests."""
        return [probe.difference for probe in self.probes if probe.decides] or list(self.outputs)

    @property
    def deciding(self) -> list[Output]:
        """The outputs on which the verdict rests: `unoptimized`, and those of the default session that do not pass."""
        outputs = self.default.outputs if self.default else ()
        return [*self.unoptimized, *(each for each in outputs if each.outcome in _APART)]

    @property
    def far_from_cpu(self) -> Output | None:
        far = (each for each in self.against_cpu if each.outcome in _APART)
        return max(far, key=lambda each: each.error, default=None)

    @property
    def rests_on_folds(self) -> bool:
        """Whether the checks of single folds must decide, since the model's outputs magnify rounding or are empty."""
        outcomes = {output.outcome for output in (self.outputs if self.probes else self.deciding)}
        return bool(outcomes & {Outcome.MAGNIFIED, Outcome.NONE_SELECTED}) or outcomes == {Outcome.EMPTY}

    @property
    def group_offset(self) -> float | None:
        return max((probe.group_offset for probe in self.probes if probe.group_offset is not None), default=None)

    def probe_at(self, mean: int) -> Probe | None:
        return next((probe for probe in self.probes if probe.mean == mean), None)

    def verdict(self) -> Verdict:
        """The verdict on this provider, without regard to the checks of single folds."""
        outcomes = {output.outcome for output in self.unoptimized}
        as_users_run_it = set(self.default.verdicts()) if self.default else set()
        if self.failure or Outcome.DIFFERENT in outcomes or "different" in as_users_run_it:
            return "different"
        if self.probes:  # An input on which both give NaN, say, leaves the others to tell.
            shows_nothing = outcomes.isdisjoint((Outcome.SAME, Outcome.BETTER))
        else:
            shows_nothing = not outcomes or not outcomes.isdisjoint((Outcome.BROKEN, Outcome.NOT_FINITE))
        if shows_nothing or as_users_run_it or self.far_from_cpu or self.lacks_given:
            return "inconclusive"
        return "better" if Outcome.BETTER in outcomes else "same"


@dataclass(frozen=True)
class Divergence:
    """How far two models are apart at each changed region. Regions are identified by their index in the diff."""

    errors: Mapping[int, float]
    """For each region that could be measured, the error at its results, including that inherited from earlier ones."""
    ranking: Ranking
    origin: int | None = None
    """The region that does the most harm. It is None unless the outputs differ."""
    summary: str = ""
    """What has changed in the region `origin`, in words."""
    match: str | None = None
    """If the second model is a mix, the id of the accepted match that the region `origin` comes from."""


@dataclass(frozen=True, repr=False)
class Evidence:
    """All that one comparison of two models, or of a chain and a form, measured on every provider."""

    subject: str
    precision: str
    """The coarsest arithmetic on the way to any output, such as "float16". The default tolerance follows from it."""
    tolerance: float
    inputs: dict[str, str]
    """What each input of the first sample was, in words."""
    runs: tuple[OnProvider, ...]
    """The results on each provider, including those that did not start."""
    runtime: str
    """The version of ONNX Runtime."""
    notes: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    """The names of the sets of inputs."""
    folds: tuple[Evidence, ...] = ()
    """The check of each accepted fold alone."""
    match: str | None = None
    """The id of the match, if this is the check of one fold."""
    fingerprint: str = ""
    """A digest of the inputs and sizes that the user gave, or an empty string if there were none."""
    makes_runnable: bool = False
    """Whether the change makes the model runnable: the original has an op that the runtime cannot run."""
    makes_portable: bool = False
    """Whether the change is needed to lower the opset: the original is a norm that a lowered model cannot keep."""
    written_for: str = ""
    """The provider for whose own kernels the change is written, if any."""
    unreached: tuple[str, ...] = ()
    """What could not be checked, each with what to do about it."""
    origin: Origin | None = None
    """The nodes at which the two sides differ by more than rounding.

    In the check of one fold, it is set only if those nodes lie in that fold.
    """
    usual_tolerance: float | None = None
    """The default tolerance of the second model's precision, if that is coarser and the user has given none."""
    divergence: Divergence | None = None
    """The errors along the changed regions, if two files were compared and could be aligned."""

    def on(self, provider: str) -> OnProvider:
        return next(run for run in self.runs if run.provider == provider)

    @property
    def completed(self) -> list[OnProvider]:
        return [run for run in self.runs if not run.unavailable]

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The comparison of each output on the first provider that started."""
        return self.completed[0].outputs if self.completed else ()

    @property
    def timing(self) -> Timing | None:
        """The timing on the first provider that started."""
        return self.completed[0].timing if self.completed else None

    @property
    def rests_on_folds(self) -> bool:
        return any(run.rests_on_folds for run in self.runs)

    @property
    def lacks_kernels(self) -> bool:
        """Whether the change is written for a provider's own kernels, and these have not run."""
        return bool(self.written_for) and not any(
            has_kernels_of(run.provider, self.written_for) for run in self.completed
        )

    @property
    def missed_providers(self) -> list[OnProvider]:
        """The results for the providers that the user named and that did not start."""
        return [run for run in self.runs if run.is_named]

    @property
    def group_offset(self) -> float | None:
        """The largest `Probe.group_offset` of any probe, including the probes of single folds."""
        offsets = [*(run.group_offset for run in self.runs), *(fold.group_offset for fold in self.folds)]
        return max((offset for offset in offsets if offset is not None), default=None)

    @property
    def may_cancel(self) -> bool:
        """Whether the form's kernel, which has not run, has a one-pass variance that real activations would spoil."""
        offsets = [run.group_offset or 0 for run in self.runs]
        return self.lacks_kernels and one_pass_error(max(offsets, default=0)) > FAR * self.tolerance

    @property
    def difference(self) -> float:
        """The largest error that the verdict rests on."""
        if self.origin and self.rests_on_folds:
            return self.origin.own_error
        if self.rests_on_folds and self.folds:
            alike = [fold for fold in self.folds if fold.verdict != "better"]
            return max(fold.difference for fold in alike or self.folds)
        return max((output.error for run in self.runs for output in run.deciding), default=0)

    @property
    def verdict(self) -> Verdict:
        return worst_verdict(self._verdicts())

    @property
    def passed(self) -> bool:
        return self.verdict in ("same", "better")

    def _verdicts(self) -> Iterator[Verdict]:
        yield from (run.verdict() for run in self.completed)
        # Only failing folds count, since one better fold does not make the model's outputs better.
        yield from (fold.verdict for fold in self.folds if not fold.passed)
        if self.may_cancel or self.unreached or self.missed_providers or (self.rests_on_folds and not self.folds):
            yield "inconclusive"
        if self.origin:
            yield "different"
