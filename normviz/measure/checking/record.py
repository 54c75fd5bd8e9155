"""All that a check found, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from normviz.measure.comparing.evidence import Outcome, Output, Verdict, worst_verdict
from normviz.measure.locating.locator import Origin


@dataclass(frozen=True)
class CheckOrigin(Origin):
    """Where a run parts from its reference, and what cures that."""

    saved_as: str | None = None
    """Against expected tensors, the user's name for the result that is off."""
    passes: tuple[str, ...] = ()
    """The passes of the runtime's optimizer without which the run is right."""
    form: str | None = None
    """The name of a form of the match with which the run is right."""
    cured_matches: tuple[str, ...] = ()
    """The ids of the matches that must take that form: this one, or all that are like it."""


@dataclass(frozen=True)
class CheckedRun:
    """One run, against the unoptimized CPU or against the expected tensors."""

    name: str
    provider: str
    is_optimized: bool = False
    is_against_expected: bool = False
    unavailable: str | None = None
    """Why the provider did not start. Then there are no results."""
    is_named: bool = False
    """Whether the user has asked for a provider that did not start."""
    failure: str | None = None
    """Why the model does not run so."""
    outputs: tuple[Output, ...] = ()
    origin: CheckOrigin | None = None
    passes: tuple[str, ...] = ()
    """The optimizer's passes without which the run is right. They may be known although no origin is."""
    is_right_by_nodes: bool = False
    """Whether the outputs magnify rounding, and each node was found right on the reference's inputs."""

    @property
    def verdict(self) -> Verdict | None:
        """None for a provider that nobody asked for, and that did not start."""
        outcomes = {output.outcome for output in self.outputs}
        if self.unavailable:
            return "inconclusive" if self.is_named else None
        if self.failure or self.origin or Outcome.DIFFERENT in outcomes:
            return "different"
        passing = {Outcome.SAME, *([Outcome.MAGNIFIED] if self.is_right_by_nodes else [])}
        return "same" if outcomes & passing and outcomes <= {*passing, Outcome.EMPTY} else "inconclusive"


@dataclass(frozen=True, repr=False)
class CheckRecord:
    subject: str
    runs: tuple[CheckedRun, ...]
    tolerance: float
    """The coarsest of any output."""
    inputs: dict[str, str]
    samples: tuple[str, ...]
    runtime: str
    """The version of ONNX Runtime."""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """What could not be checked, each with what to do about it."""
    gaps: Mapping[str, float] = field(default_factory=dict, repr=False)
    """By tensor, how far the provider `gaps_on` is from the CPU there, if that was asked for."""
    gaps_on: str = ""

    @property
    def verdict(self) -> Verdict:
        verdicts = [run.verdict for run in self.runs if run.verdict]
        return worst_verdict([*verdicts, "inconclusive"] if self.doubts else verdicts)

    @property
    def passed(self) -> bool:
        return self.verdict == "same"

    @property
    def origin(self) -> CheckOrigin | None:
        """The origin of the first run that has one."""
        return next((run.origin for run in self.runs if run.origin), None)
