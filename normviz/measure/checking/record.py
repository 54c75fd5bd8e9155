"""All that a check found, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from normviz.measure.comparing.evidence import Outcome, Output, Verdict, worst_verdict
from normviz.measure.locating.locator import Origin


@dataclass(frozen=True)
class CheckOrigin(Origin):
    """The nodes at which a run diverges from its reference, and what cures that."""

    saved_as: str | None = None
    """The user's name for the result that is off, in a check against expected tensors."""
    passes: tuple[str, ...] = ()
    """The passes of the runtime's optimizer without which the run is right."""
    form: str | None = None
    """The name of a form of the match with which the run is right."""
    cured_matches: tuple[str, ...] = ()
    """The ids of the matches that must take `form`: the origin's match alone, or all that are like it."""


@dataclass(frozen=True)
class CheckedRun:
    """The result of comparing one run with the unoptimized CPU or with the expected tensors."""

    name: str
    provider: str
    is_optimized: bool = False
    is_against_expected: bool = False
    unavailable: str | None = None
    """Why the provider did not start. Then there are no results."""
    is_named: bool = False
    """Whether the provider did not start although the user asked for it by name."""
    failure: str | None = None
    """Why the model fails in this run."""
    outputs: tuple[Output, ...] = ()
    origin: CheckOrigin | None = None
    passes: tuple[str, ...] = ()
    """The optimizer's passes without which the run is right. They may be known although no origin is."""
    is_right_by_nodes: bool = False
    """Whether the outputs magnify rounding, and each node was found right on the reference's inputs."""

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on this run, or None for a provider that nobody asked for and that did not start."""
        outcomes = {output.outcome for output in self.outputs}
        if self.unavailable:
            return "inconclusive" if self.is_named else None
        if self.failure or self.origin or Outcome.DIFFERENT in outcomes:
            return "different"
        passing = {Outcome.SAME, *([Outcome.MAGNIFIED] if self.is_right_by_nodes else [])}
        return "same" if outcomes & passing and outcomes <= {*passing, Outcome.EMPTY} else "inconclusive"


@dataclass(frozen=True, repr=False)
class CheckRecord:
    """The results of a check, for every run that was tried."""

    subject: str
    runs: tuple[CheckedRun, ...]
    tolerance: float
    """The tolerance for the coarsest precision of any output."""
    inputs: dict[str, str]
    samples: tuple[str, ...]
    runtime: str
    """The version of ONNX Runtime."""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """What could not be checked, each with what to do about it."""
    gaps: Mapping[str, float] = field(default_factory=dict, repr=False)
    """For each tensor, how far the run named in `gaps_on` is from the CPU. It is empty unless that was asked for."""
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
