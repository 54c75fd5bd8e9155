"""A comparison in a few short findings: the cards of the inspector, and the lines of the command."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from normviz.measure.evidence import Evidence
from normviz.measure.providers import CPU, label
from normviz.measure.results import NOISE, Run
from normviz.render.numbers import counted, duration, short

_SIGNS = {"good": "✓", "warn": "⚠", "bad": "✕", "plain": "–"}


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "warn", "bad", "plain"]
    title: str
    detail: str

    @property
    def sign(self) -> str:
        return _SIGNS[self.tone]

    def __str__(self) -> str:
        return f"{self.sign} {self.title}: {self.detail}"


def verdicts(evidence: Evidence, *, unavailable: bool = True) -> list[Verdict]:
    found = [_outputs(evidence)]
    for run in evidence.runs:
        if run.unavailable:
            found += [Verdict("plain", f"{label(run.provider)} not measured", run.unavailable)] * unavailable
        else:
            found += [*_accuracy(run, evidence.tolerance), *_speed(run)]
    return found


def is_no_worse(evidence: Evidence) -> bool:
    """Whether a fold passed, and is neither measurably slower nor less accurate."""
    return all(verdict.tone in ("good", "plain") for verdict in verdicts(evidence))


def _outputs(evidence: Evidence) -> Verdict:
    for part in (evidence, *evidence.folds):
        for run in part.runs:
            if run.failure:
                return Verdict("bad", f"Does not run on {label(run.provider)}", run.failure)
            if mismatch := next((output.mismatch for output in run.outputs if output.mismatch), None):
                return Verdict("bad", "Outputs differ", mismatch)
    if evidence.folds:
        evidence = max(evidence.folds, key=lambda fold: (not fold.passed, fold.difference))
        detail = f"at worst Δ {short(evidence.difference)} in {evidence.subject}; tolerance {short(evidence.tolerance)}"
        return (
            Verdict("good", "Each fold agrees", detail) if evidence.passed else Verdict("bad", "A fold differs", detail)
        )
    detail = f"Δ {short(evidence.difference)} of the peak; tolerance {short(evidence.tolerance)}"
    if evidence.passed:
        if nans := sum(output.nans_before for output in evidence.outputs):
            return Verdict("warn", "Same outputs, NaNs included", f"{nans:,} NaNs before and after; elsewhere {detail}")
        return Verdict("good", "Same outputs", detail)
    first_bad = next((d.name for run in evidence.runs for d in run.drift if d.share > evidence.tolerance), None)
    return Verdict("bad", "Outputs differ", f"{detail}; first at {first_bad}" if first_bad else detail)


def _accuracy(run: Run, tolerance: float) -> Iterator[Verdict]:
    worse = [probe for probe in run.probes if probe.is_worse(tolerance)]
    better = [probe for probe in run.probes if probe.is_better(tolerance)]
    where = "" if run.provider == CPU else f" on {label(run.provider)}"
    if not (candidates := worse or better or [probe for probe in run.probes if probe.name.startswith("mean")]):
        return
    # Inputs that decide come first; after them mean 100, which real activations can reach.
    probe = max(candidates, key=lambda p: (p.decides, p.name == "mean 100"))
    broken = [p.name for p in worse if p.difference.nans_after > p.difference.nans_before]
    after = "NaN" if probe.name in broken else short(probe.error_after.share)
    detail = f"{probe.name}: error {short(probe.error_before.share)} → {after}"
    if others := [name for name in broken if name != probe.name]:
        detail += f"; NaN at {' and '.join(others)}"
    when = " off centre" if probe.name.startswith("mean") else ""
    if worse:
        yield Verdict("warn", f"Less accurate{when}{where}{', even NaN' * bool(broken)}", detail)
    else:
        yield Verdict("good", f"{'More' if better else 'As'} accurate{when}{where}", detail)


def _speed(run: Run) -> Iterator[Verdict]:
    if not (timing := run.timing):
        return
    detail = f"{duration(timing.before)} before, {duration(timing.after)} after"
    if run.norm_share is not None:
        detail += f"; norms take {run.norm_share:.0%}"
    if fallen := run.on_cpu("after"):
        detail += f"; {counted(fallen, 'node')} fell back to the CPU"
    if timing.is_noisy:
        detail += f"; noisy, the ratio lies between {timing.low:.2g} and {timing.high:.2g}"
    is_doubtful = timing.is_slower or (timing.is_noisy and timing.ratio > 1 + NOISE)
    title = f"{timing.verdict[0].upper()}{timing.verdict[1:]} on {label(run.provider)}"
    yield Verdict("warn" if is_doubtful else "good" if timing.is_faster else "plain", title, detail)
