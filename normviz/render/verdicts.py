"""A comparison in a few short verdicts: the cards of the inspector, and the lines of the commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from normviz.measure.evidence import Evidence, Run
from normviz.measure.form import TELLING_MEAN
from normviz.measure.providers import CPU, label
from normviz.render.numbers import counted, duration, short

Tone = Literal["good", "warn", "bad", "plain"]
_SIGNS: dict[Tone, str] = {"good": "✓", "warn": "⚠", "bad": "✕", "plain": "–"}


class Figure(str):
    """A number such as 1e-4 or 5 ms, inside which a line must not break."""

    __slots__ = ()


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    title: str
    detail: list[str]
    """The pieces of one sentence."""

    @property
    def heading(self) -> str:
        return f"{_SIGNS[self.tone]} {self.title}"

    def __str__(self) -> str:
        return f"{self.heading}: {''.join(self.detail)}"


def verdicts(evidence: Evidence) -> list[Verdict]:
    """On the providers that started."""
    found = [_failure(evidence) or (_worst_fold(evidence) if evidence.folds else _outputs(evidence))]
    for run in evidence.completed:
        found += [*_accuracy(run, evidence.tolerance), *_speed(run)]
    return found


def not_measured(evidence: Evidence) -> list[Verdict]:
    return [
        Verdict("plain", f"{label(run.provider)} not measured", [run.unavailable])
        for run in evidence.runs
        if run.unavailable
    ]


def _error(number: float) -> Figure:
    return Figure(short(number))


def _failure(evidence: Evidence) -> Verdict | None:
    for run in (run for part in (evidence, *evidence.folds) for run in part.runs):
        if run.failure:
            return Verdict("bad", f"Does not run on {label(run.provider)}", [run.failure])
        if mismatch := next((output.mismatch for output in run.outputs if output.mismatch), None):
            return Verdict("bad", "Outputs differ", [mismatch])
    return None


def _worst_fold(evidence: Evidence) -> Verdict:
    worst = max(evidence.folds, key=lambda fold: (not fold.passed, fold.difference))
    detail = ["at worst Δ ", _error(worst.difference), f" in {worst.subject}; tolerance ", _error(worst.tolerance)]
    return Verdict("good", "Each fold agrees", detail) if worst.passed else Verdict("bad", "A fold differs", detail)


def _outputs(evidence: Evidence) -> Verdict:
    detail = ["Δ ", _error(evidence.difference), " of the peak; tolerance ", _error(evidence.tolerance)]
    if not evidence.passed:
        drifted = [fold.name for run in evidence.runs for fold in run.drift if fold.relative_error > evidence.tolerance]
        return Verdict("bad", "Outputs differ", [*detail, f"; first at {drifted[0]}"] if drifted else detail)
    if nans := sum(output.nans_before for output in evidence.outputs):
        return Verdict("warn", "Same outputs, NaNs included", [f"{nans:,} NaNs before and after; elsewhere ", *detail])
    return Verdict("good", "Same outputs", detail)


def _accuracy(run: Run, tolerance: float) -> Iterator[Verdict]:
    worse = [probe for probe in run.probes if probe.is_worse(tolerance)]
    better = [probe for probe in run.probes if probe.is_better(tolerance)]
    if not (telling := worse or better or [probe for probe in run.probes if probe.mean]):
        return
    shown = max(telling, key=lambda probe: (probe.decides, probe.mean == TELLING_MEAN))
    with_nans = [probe.name for probe in worse if probe.adds_nans]
    after = "NaN" if shown.name in with_nans else _error(shown.error_after.relative_error)
    detail = [f"{shown.name}: error ", _error(shown.error_before.relative_error), " → ", after]
    if others := [name for name in with_nans if name != shown.name]:
        detail.append(f"; NaN at {' and '.join(others)}")
    where = _where(run, shown.mean)
    if worse:
        yield Verdict("warn", f"Less accurate{where}{', even NaN' if with_nans else ''}", detail)
    else:
        yield Verdict("good", f"{'More' if better else 'As'} accurate{where}", detail)


def _where(run: Run, mean: int | None) -> str:
    inputs = " at non-zero mean" if mean else ""
    return inputs if run.provider == CPU else f"{inputs} on {label(run.provider)}"


def _speed(run: Run) -> Iterator[Verdict]:
    if not (timing := run.timing):
        return
    detail = [Figure(duration(timing.before)), " before, ", Figure(duration(timing.after)), " after"]
    if run.norm_share is not None:
        detail.append(f"; norms take {run.norm_share:.0%}")
    if fallen := run.on_cpu("after"):
        detail.append(f"; {counted(fallen, 'node')} fell back to the CPU")
    if timing.is_noisy:
        detail.append(f"; noisy, the ratio lies between {timing.low:.2g} and {timing.high:.2g}")
    tone: Tone = "warn" if timing.may_be_slower else "good" if timing.is_faster else "plain"
    yield Verdict(tone, f"{timing.verdict.capitalize()} on {label(run.provider)}", detail)
