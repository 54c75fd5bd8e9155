"""A comparison in a few short statements: the cards of the inspector, and the lines of the commands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from normviz.measure.evidence import Evidence, Outcome, Output, Probe, Run
from normviz.measure.probes import TELLING_MEAN
from normviz.measure.providers import ANY_GPU, CPU, label
from normviz.render.numbers import counted, duration, short

Tone = Literal["good", "warn", "bad", "plain"]
_FAR = 10  # tolerances
_SIGNS: dict[Tone, str] = {"good": "✓", "warn": "⚠", "bad": "✕", "plain": "–"}


class Figure(str):
    """A number such as 1e-4 or 5 ms, inside which a line must not break."""

    __slots__ = ()


@dataclass(frozen=True)
class Card:
    tone: Tone
    title: str
    detail: list[str]
    """The pieces of one sentence."""

    @property
    def heading(self) -> str:
        return f"{_SIGNS[self.tone]} {self.title}"

    def __str__(self) -> str:
        return f"{self.heading}: {''.join(self.detail)}"


def verdict(evidence: Evidence) -> Card:
    """The one statement that says whether it passed, and on what grounds."""
    if failure := _failure(evidence):
        return failure
    if not evidence.completed:
        return Card("warn", "Inconclusive", [evidence.notes[0].rstrip(".")])
    run, output = _telling(evidence)
    if output and output.outcome == Outcome.DIFFERENT:
        return _different(run, output)
    for key, fold in sorted(evidence.folds.items(), key=lambda entry: entry[1].verdict):
        if not fold.passed:
            own = verdict(fold)
            return Card(own.tone, own.title, [f"in the fold of {key}, ", *own.detail])
    if evidence.verdict == "inconclusive":
        return Card("warn", "Inconclusive", _why_inconclusive(evidence))
    assert output
    return _passing(evidence, output)


def _passing(evidence: Evidence, output: Output) -> Card:
    if evidence.verdict == "better":
        card = _better(evidence)
    else:
        card = _resting_on_folds(evidence, output) if evidence.rests_on_folds else _same(evidence, output)
    if left_out := [label(run.provider) for run in evidence.runs if run.unavailable and run.provider != ANY_GPU]:
        return replace(card, detail=[*card.detail, f"; not checked on {' or '.join(left_out)}"])
    return card


def remarks(evidence: Evidence) -> list[Card]:
    """On accuracy and speed, for each provider that started."""
    return [card for run in evidence.completed for card in (*_accuracy(run, evidence.tolerance), *_speed(run))]


def not_measured(evidence: Evidence) -> list[Card]:
    return [
        Card("plain", f"{label(run.provider)} not measured", [run.unavailable])
        for run in evidence.runs
        if run.unavailable
    ]


def _error(number: float) -> Figure:
    return Figure(short(number))


def _failure(evidence: Evidence) -> Card | None:
    run = next((run for run in evidence.runs if run.failure), None)
    return Card("bad", f"Does not run on {label(run.provider)}", [run.failure]) if run and run.failure else None


def _telling(evidence: Evidence) -> tuple[Run, Output | None]:
    """The output with the outcome that counts, and of those the one that is furthest off."""

    def urgency(found: tuple[Run, Output]) -> tuple[int, float]:
        return found[1].outcome.rank, -found[1].error / (found[1].tolerance or 1)

    pairs = [(run, output) for run in evidence.completed for output in run.deciding]
    return min(pairs, key=urgency) if pairs else (evidence.completed[0], None)


def _gap(output: Output) -> list[str]:
    """Such as "Δ 3e-6, tolerance 1e-4"."""
    if output.is_discrete:
        count = round(output.error * output.size)
        if not count:
            return [f"'{output.name}' is equal"]
        return [f"{count:,} of {counted(output.size, 'value')} off, by up to ", _error(output.max_abs_error)]
    if output.nans_after > output.nans_before:
        return [f"NaN in {output.nans_after:,} of {counted(output.size, 'value')}"]
    return ["Δ ", _error(output.error), ", tolerance ", _error(output.tolerance)]


def _different(run: Run, output: Output) -> Card:
    where = "" if run.provider == CPU else f" on {label(run.provider)}"
    on = f"{output.sample} inputs" if run.probes and not output.sample.startswith("real") else output.sample
    detail = [f"{output.mismatch}"] if output.mismatch else [f"'{output.name}' on {on}: ", *_gap(output)]
    if output.error > output.relative_error and not output.is_discrete:
        detail.append(", with its largest values set aside")
    if output.error_before and output.error_after and 4 * output.error_after < output.error_before:
        detail += ["; it is nearer to float64, but still ", _error(output.error_after), " off"]
    if drifted := [fold.name for fold in run.drift if fold.error > output.tolerance and not output.is_discrete]:
        detail.append(f"; the tensors first part at or before {drifted[0]}")
    return Card("bad", f"Outputs differ{where}", detail)


def _why_inconclusive(evidence: Evidence) -> list[str]:
    if cause := next((run.unchecked for run in evidence.runs if run.unchecked), None):
        return [f"the chain does not run by itself, so there is nothing to compare with: {cause}"]
    by_outcome = {output.outcome: output for run in evidence.completed for output in reversed(run.deciding)}
    if output := by_outcome.get(Outcome.BROKEN):
        errors = _error(output.error_before or 0), " before and ", _error(output.error_after or 0), " after"
        advice = ". 'normviz audit' or review.audit() says where float16 breaks"
        return [f"'{output.name}' is garbage on both sides: its error against float64 is ", *errors, advice]
    if output := by_outcome.get(Outcome.NOT_FINITE):
        return [f"'{output.name}' is all NaN or infinite on both sides, which shows nothing. Try other inputs"]
    if output := by_outcome.get(Outcome.MAGNIFIED):
        return [*_magnified(output), ". Fold it with --verify, or compare in a review, which checks each fold alone"]
    empty = by_outcome.get(Outcome.NONE_SELECTED) or by_outcome.get(Outcome.EMPTY)
    what = f"'{empty.name}' is empty" if empty else "there is no output"
    return [f"{what} on both sides, which shows nothing. Give inputs that suit the model"]


def _magnified(output: Output) -> list[str]:
    moves = ["by ", _error(output.nudged or 0)] if math.isfinite(output.nudged or 0) else ["as much"]
    differs = ["changes its shape"] if output.mismatch else ["differs by ", _error(output.error)]
    return [f"'{output.name}' ", *differs, ", but a nudge as small as rounding moves the original's ", *moves]


def _resting_on_folds(evidence: Evidence, output: Output) -> Card:
    real = all(any(probe.is_real for run in fold.runs for probe in run.probes) for fold in evidence.folds.values())
    why = _magnified(output) if output.outcome == Outcome.MAGNIFIED else ["an output is empty on these inputs"]
    basis = f". So the verdict rests on {counted(len(evidence.folds), 'fold')} alone"
    basis += ", on real activations" if real else ", in a nested graph on random inputs"
    return Card("good", "Same, fold by fold", [*why, f"{basis}: at worst Δ ", _error(evidence.difference)])


def _better(evidence: Evidence) -> Card:
    """It names the first output that was much worse before."""
    better = [output for run in evidence.completed for output in run.deciding if output.outcome == Outcome.BETTER]
    most = max(output.error_before or 0 for output in better)
    output = next(output for output in better if 2 * (output.error_before or 0) >= most)
    errors = _error(output.error_before or 0), " to ", _error(output.error_after or 0)
    detail = [f"the error of '{output.name}' against float64 falls from ", *errors]
    if evidence.rests_on_folds:
        detail.append(". Other outputs cannot tell, so each fold was checked on its real activations")
    if any((each.error_after or 0) > _FAR * each.tolerance for each in better):
        return Card("warn", "Better outputs, but still inaccurate", detail)
    return Card("good", "Better outputs", detail)


def _same(evidence: Evidence, output: Output) -> Card:
    detail = _gap(output)
    if output.error > output.tolerance:
        detail.append("; rounding moves the original as much")
    if nans := sum(each.nans_before for each in evidence.outputs):
        return Card("warn", "Same outputs, NaNs included", [f"{nans:,} NaNs before and after; elsewhere ", *detail])
    if (far := max((each.error_after or 0 for each in evidence.outputs), default=0)) > _FAR * evidence.tolerance:
        return Card("warn", "Same outputs, but inaccurate", [*detail, "; both are ", _error(far), " from float64"])
    if (unrounded := max(run.unrounded or 0 for run in evidence.runs)) > evidence.tolerance:
        on_cpu = "; as the CPU provider runs them, Δ is ", _error(unrounded)
        return Card("warn", "Same outputs, with true rounding", [*detail, *on_cpu])
    return Card("good", "Same outputs", detail)


def _accuracy(run: Run, tolerance: float) -> Iterator[Card]:
    worse = [probe for probe in run.probes if probe.is_worse(tolerance)]
    better = [probe for probe in run.probes if probe.is_better(tolerance)]
    if not (telling := worse or better or [probe for probe in run.probes if probe.mean]):
        return
    shown = max(telling, key=lambda probe: (probe.decides, probe.mean == TELLING_MEAN))
    with_nans = [probe.name for probe in worse if probe.adds_nans]
    after = "NaN" if shown.name in with_nans else _error(shown.error_after.error)
    detail = [f"{shown.name}: error ", _error(shown.error_before.error), " → ", after]
    if others := [name for name in with_nans if name != shown.name]:
        detail.append(f"; NaN at {' and '.join(others)}")
    where = _where(run, shown)
    if worse:
        yield Card("warn", f"Less accurate{where}{', even NaN' if with_nans else ''}", detail)
    else:
        yield Card("good", f"{'More' if better else 'As'} accurate{where}", detail)


def _where(run: Run, probe: Probe) -> str:
    inputs = " at non-zero mean" if probe.mean else f" on {probe.name} inputs" if not probe.decides else ""
    return inputs if run.provider == CPU else f"{inputs} on {label(run.provider)}"


def _speed(run: Run) -> Iterator[Card]:
    if not (timing := run.timing):
        return
    detail = ["a run takes ", Figure(duration(timing.before)), " before, ", Figure(duration(timing.after)), " after"]
    if run.norm_share is not None:
        detail.append(f"; norms take {run.norm_share:.0%}")
    if run.fallbacks:
        detail.append(f"; the change moves {counted(run.fallbacks, 'node')} to the CPU")
    if run.copies:
        detail.append(f"; it adds {counted(run.copies, 'transfer')} to or from the device")
    if timing.is_noisy:
        detail.append(f"; the ratio lies between {timing.low:.2g} and {timing.high:.2g}")
    tone: Tone = "warn" if timing.may_be_slower else "good" if timing.is_faster else "plain"
    yield Card(tone, f"{timing.verdict.capitalize()} on {label(run.provider)}", detail)
