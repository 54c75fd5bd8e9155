"""A comparison in a few lines, for a terminal. The verdict comes last."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from normviz.measure.comparing.evidence import Evidence, Outcome, Output
from normviz.measure.running.starting import label
from normviz.render.numbers import counted, short
from normviz.render.remarks import not_measured, remarks
from normviz.render.verdicts import verdict

_MAX_INPUTS, _MAX_OUTPUTS, _MAX_SAMPLES, _MAX_NOTES = 4, 3, 3, 8


def lines(evidence: Evidence) -> list[str]:
    body = [
        *input_lines(evidence.inputs, evidence.samples),
        *_output_lines(evidence),
        *evidence.notes[:_MAX_NOTES],
        *map(str, (*not_measured(evidence), *remarks(evidence))),
    ]
    return [evidence.subject, *(f"  {line}" for line in body), str(verdict(evidence))]


def input_lines(inputs: Mapping[str, str], samples: Sequence[str]) -> Iterator[str]:
    """Inputs that are alike, as those of a cache are, share a line."""
    alike: dict[str, list[str]] = {}
    for name, text in inputs.items():
        alike.setdefault(text, []).append(name)
    for text, (first, *others) in list(alike.items())[:_MAX_INPUTS]:
        names = ", ".join([first, *others]) if len(others) < 3 else f"{first} and {len(others):,} more"
        yield f"input {names}: {text}"
    if rest := sum(map(len, list(alike.values())[_MAX_INPUTS:])):
        yield f"and {counted(rest, 'further input')}"
    if further := samples[1:]:
        rest = len(further[_MAX_SAMPLES:])
        yield f"also run on: {'; '.join(further[:_MAX_SAMPLES])}{f'; and {rest:,} more' if rest else ''}"


def worst_first(outputs: Sequence[Output]) -> list[Output]:
    return sorted(outputs, key=lambda each: (each.outcome == Outcome.SAME, each.outcome.rank, -each.error))


def _output_lines(evidence: Evidence) -> Iterator[str]:
    for run in evidence.completed:
        outputs = worst_first(run.outputs)
        for output in outputs[:_MAX_OUTPUTS]:
            yield f"output {output.name} on {label(run.provider)}: {_figures(output)}"
        if rest := outputs[_MAX_OUTPUTS:]:
            yield f"and {counted(len(rest), 'further output')}: {_tally(each.outcome.value for each in rest)}"
        if run.unrounded is not None:
            yield f"as the CPU provider runs the files, without true rounding: Δ {short(run.unrounded)}"
    if evidence.folds:
        tally = _tally(fold.verdict for fold in evidence.folds)
        yield f"{counted(len(evidence.folds), 'fold')} checked alone: {tally}"


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in sorted(Counter(words).items()))


def _figures(output: Output) -> str:
    if output.mismatch:
        return output.mismatch
    if not output.size:
        return "empty"
    if output.outcome == Outcome.BETTER:
        return f"error against float64 {short(output.error_before or 0)} before, {short(output.error_after or 0)} after"
    text = f"Δ {short(output.error)}"
    if output.max_abs_error:
        text += f", max absolute error {short(output.max_abs_error)} at {list(output.index)}, mean {short(output.mean)}"
    if output.nans_before or output.nans_after:
        text += f", NaNs {output.nans_before:,} before and {output.nans_after:,} after"
    return text
