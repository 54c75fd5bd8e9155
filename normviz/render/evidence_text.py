"""A comparison in a few lines, for a terminal. The verdict comes last."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from normviz.measure.comparing.evidence import Evidence, OnProvider, Outcome, Output
from normviz.measure.timing.speed import Kernel
from normviz.providers.catalogue import label
from normviz.render.numbers import counted, duration, short
from normviz.render.remarks import not_measured, remarks
from normviz.render.verdicts import choices_text, verdict

_MAX_INPUTS, _MAX_OUTPUTS, _MAX_SAMPLES, _MAX_NOTES, _MAX_OPS = 4, 3, 8, 8, 6


def lines(evidence: Evidence) -> list[str]:
    body = [
        *input_lines(evidence.inputs, evidence.samples),
        *_output_lines(evidence),
        *evidence.notes[:_MAX_NOTES],
        *map(str, (*not_measured(evidence), *remarks(evidence))),
    ]
    return [evidence.subject, *(f"  {line}" for line in body), str(verdict(evidence))]


def input_lines(inputs: Mapping[str, str], samples: Sequence[str]) -> Iterator[str]:
    """Yield lines that describe the inputs and the further samples of a measurement.

    Inputs with the same description, such as those of a key-value cache, share a line.
    """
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
            yield f"output {output.name} on {label(run.provider)}: {figures_of(output)}"
        if rest := outputs[_MAX_OUTPUTS:]:
            yield f"and {counted(len(rest), 'further output')}: {_tally(each.outcome.value for each in rest)}"
        if run.default and run.default.outputs:
            output = worst_first(run.default.outputs)[0]
            yield f"in a default session on {label(run.provider)}: {output.name}: {figures_of(output)}"
        for output in worst_first(run.against_cpu)[:1]:
            yield f"{label(run.provider)} against the CPU: {output.name}: {figures_of(output)}"
        yield from _op_lines(run)
    if evidence.folds:
        tally = _tally(fold.verdict for fold in evidence.folds)
        yield f"{counted(len(evidence.folds), 'fold')} checked alone: {tally}"


def _op_lines(run: OnProvider) -> Iterator[str]:
    """Yield the table of time by op, for a whole model only. The kernels of one fold are too few for a table."""
    if run.kernels and not run.probes:
        yield f"time by op on {label(run.provider)}, before and after:"
        rows = time_by_op(run)[:_MAX_OPS]
        width = max(len(row[0]) for row in rows) if rows else 0
        yield from (f"  {op:{width}}  {before:>20}  {after:>20}" for op, before, after in rows)


def time_by_op(run: OnProvider) -> list[tuple[str, str, str]]:
    """For each op that ran, its count and its time before and after, the slowest first."""
    sides = [{(each.op, each.provider): each for each in kernels} for kernels in run.kernels.values()]
    keys = sorted(
        {*sides[0], *sides[1]}, key=lambda key: (-max(side[key].seconds for side in sides if key in side), key)
    )

    def cell(kernel: Kernel | None) -> str:
        return f"{counted(kernel.count, 'node')}, {duration(kernel.seconds)}" if kernel else "–"

    return [
        (
            op if provider == run.provider else f"{op} (on {label(provider)})",
            cell(sides[0].get((op, provider))),
            cell(sides[1].get((op, provider))),
        )
        for op, provider in keys
    ]


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in sorted(Counter(words).items()))


def figures_of(output: Output) -> str:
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
    if output.choices:
        text += f"; {choices_text(output)}"
    return text
