"""A comparison as HTML: for the notebook, the inspector's tabs and the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from markupsafe import Markup

from normviz.measure.comparing.evidence import Evidence, OnProvider, Outcome, Output, Probe
from normviz.measure.metrics import DECADES, Difference
from normviz.measure.timing.speed import ALIKE, NOISE
from normviz.providers.catalogue import label
from normviz.render import plots
from normviz.render.evidence_text import input_lines, time_by_op, worst_first
from normviz.render.markup import join, table, tag
from normviz.render.numbers import duration, short
from normviz.render.remarks import remarks
from normviz.render.statement import Figure, Statement
from normviz.render.verdicts import verdict

_MAX_ROWS = 12
_OUTCOMES = {
    Outcome.DIFFERENT: "✕ different",
    Outcome.MAGNIFIED: "– magnifies rounding",
    Outcome.BETTER: "✓ better",
    Outcome.SAME: "✓ same",
    Outcome.BROKEN: "⚠ wrong in both",
    Outcome.NOT_FINITE: "⚠ nothing finite",
    Outcome.NONE_SELECTED: "– empty",
    Outcome.EMPTY: "– empty",
}
VERDICTS: dict[str, str] = {
    "same": "✓ same",
    "better": "✓ better",
    "different": "✕ different",
    "inconclusive": "⚠ inconclusive",
}


def everything(evidence: Evidence) -> Markup:
    return join([tag("h3", evidence.subject), details(evidence)])


def details(evidence: Evidence) -> Markup:
    timings = speed(replace(evidence, notes=(), inputs={}, samples=())) if evidence.timing else ""
    return join([cards(evidence), accuracy(evidence), timings])


def cards(evidence: Evidence) -> Markup:
    return card_row([verdict(evidence), *remarks(evidence)])


def card_row(statements: Iterable[Statement]) -> Markup:
    def card(each: Statement) -> Markup:
        parts = (tag("span", part, class_="nv-number") if isinstance(part, Figure) else part for part in each.detail)
        return tag(
            "div", tag("div", tag("strong", each.heading)), tag("span", *parts), class_=f"nv-card nv-{each.tone}"
        )

    return tag("div", *map(card, statements), class_="nv-cards")


def accuracy(evidence: Evidence) -> Markup:
    sections = [section for run in evidence.completed for section in _accuracy_on(run, evidence.tolerance)]
    if evidence.folds:
        folds = sorted(evidence.folds, key=lambda fold: (fold.passed, -fold.difference))
        rows = [(f.subject, short(f.difference), short(f.tolerance), VERDICTS[f.verdict]) for f in folds]
        sections += [tag("h4", "Each fold alone"), *_first_rows(("Fold", "Δ", "Tolerance", "Verdict"), rows)]
    method = (
        "Δ is the largest difference between after and before, as a share of the output's largest magnitude. "
        "Outliers are judged apart, and for integers Δ is the share that differ. The other errors are against "
        f"float64, in the same unit. The tolerance is {short(evidence.tolerance)} ({evidence.precision}). "
        f"ONNX Runtime {evidence.runtime}, with optimizations off unless a default session is named."
    )
    return join([*sections, *_footnotes(evidence, method)])


def speed(evidence: Evidence) -> Markup:
    rows, timed = [], [run for run in evidence.runs if run.timing]
    for run in evidence.runs:
        if t := run.timing:
            interval = f"{t.ratio:.2f} ({t.low:.2f} to {t.high:.2f})"
            rows.append((label(run.provider), duration(t.before), duration(t.after), interval, str(t.pairs), t.verdict))
    sections = [table(("Provider", "Before", "After", "After ÷ before", "Pairs", "Verdict"), rows)] if rows else []
    for run in timed:
        sections.append(tag("h4", f"Time by op on {label(run.provider)}"))
        if run.norm_share is not None:
            sections.append(tag("p", f"The norms take {run.norm_share:.0%} of the original's time."))
        sections += [table(("Op", "Kernels before", "Kernels after"), time_by_op(run))] if run.kernels else []
    for run in evidence.runs:
        if cause := run.unavailable or run.failure:
            state = "unavailable" if run.unavailable else "failed"
            sections.append(tag("p", tag("strong", f"{label(run.provider)}: {state}. "), cause, class_="nv-aside"))
    method = (
        "Medians of warm runs, before and after in turns, with the runtime's optimizations on. After ÷ before is "
        "the median over the pairs, so it can differ from the quotient of the two times. The interval holds "
        f"it with 99% confidence; one that comes within {NOISE:.0%} of 1 is no measurable difference, "
        f"unless it reaches further than {ALIKE:.0%} and so is too noisy to tell."
    )
    return join([*sections, *_footnotes(evidence, method if timed else "Nothing was timed.")])


def _accuracy_on(run: OnProvider, tolerance: float) -> Iterator[Markup]:
    yield tag(
        "h4",
        f"Outputs on {label(run.provider)}",
        ", with plain ops for the kernels that it lacks" if run.is_stand_in else "",
    )
    if cause := run.failure or run.unchecked:
        yield tag("p", cause, class_="nv-aside")
    if run.probes:
        head = ("Input", "Mean ÷ deviation", "Δ", "Error before", "Error after", "The fold is")
        yield table(head, [_probe_row(probe, tolerance) for probe in run.probes])
    elif run.outputs:
        yield from output_table(run.outputs)
    yield tag("div", *_plots(run, tolerance), class_="nv-row")
    if run.default and run.default.outputs:
        yield tag("h4", f"In a default session on {label(run.provider)}")
        yield from output_table(run.default.outputs)
    if run.against_cpu:
        yield tag("h4", f"{label(run.provider)} against the CPU, after the change")
        yield from output_table(run.against_cpu)


def _plots(run: OnProvider, tolerance: float) -> Iterator[Markup]:
    if len(swept := [probe for probe in run.probes if probe.mean is not None]) > 1:
        series = {
            "before": [probe.error_before.error for probe in swept],
            "after": [probe.error_after.error for probe in swept],
        }
        ticks = [str(probe.mean) for probe in swept]
        yield plots.lines("Error against input mean", "input mean", ticks, series, tolerance)
    if run.drift:
        series = {"after": [fold.error for fold in run.drift]}
        yield plots.lines("Drift along depth", "fold", [fold.name for fold in run.drift], series, tolerance)
    if (worst := max(run.outputs, key=lambda output: output.error, default=None)) and worst.histogram:
        ticks = ["0", *(f"1e{decade}" for decade in DECADES[:-1]), "more"]
        yield plots.bars("Elements by difference", "difference ÷ peak, up to", ticks, worst.histogram)


def _probe_row(probe: Probe, tolerance: float) -> tuple[str, ...]:
    offset = "–" if probe.offset is None else f"{probe.offset:.2f}" if probe.offset < 10 else f"{probe.offset:.0f}"
    gaps = map(error_text, (probe.difference, probe.error_before, probe.error_after))
    return probe.name, offset, *gaps, _judged(probe, tolerance)


def _judged(probe: Probe, tolerance: float) -> str:
    if probe.is_worse(tolerance):
        return "⚠ worse"
    if probe.is_better(tolerance):
        return "✓ better"
    return "worse, but within the tolerance" if probe.is_worse(0) else "alike"


def output_table(outputs: Sequence[Output]) -> Iterator[Markup]:
    columns: dict[str, Callable[[Output], str]] = {
        "Output": lambda output: output.name,
        "Worst on": lambda output: output.sample,
        "Δ": error_text,
        "Tolerance": lambda output: short(output.tolerance),
        "Max abs. error": lambda output: f"{short(output.max_abs_error)} at {list(output.index)}",
    }
    if any(output.nans_before or output.nans_after for output in outputs):
        columns["NaNs before, after"] = lambda output: f"{output.nans_before:,}, {output.nans_after:,}"
    if any(output.error_before is not None for output in outputs):
        columns["Error before"] = lambda output: _if_measured(output.error_before)
        columns["Error after"] = lambda output: _if_measured(output.error_after)
    if any(output.nudged is not None for output in outputs):
        columns["Δ from rounding"] = lambda output: _if_measured(output.nudged)
    if any(output.choices for output in outputs):
        columns["Top choices changed"] = lambda output: (
            f"{output.changed_choices:,} of {output.choices:,}" if output.choices else "–"
        )
    columns["Verdict"] = lambda output: _OUTCOMES[output.outcome] + (f": {output.mismatch}" if output.mismatch else "")
    yield from _first_rows(list(columns), [[cell(each) for cell in columns.values()] for each in worst_first(outputs)])


def _first_rows(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[Markup]:
    yield table(head, rows[:_MAX_ROWS])
    if rest := len(rows[_MAX_ROWS:]):
        yield tag("p", f"And {rest:,} more, none of them worse.", class_="nv-small")


def _if_measured(error: float | None) -> str:
    return "–" if error is None else short(error)


def error_text(difference: Difference) -> str:
    if difference.nans_after > difference.nans_before:
        return f"NaN in {difference.nans_after / difference.size:.0%}"
    return short(difference.error)


def _footnotes(evidence: Evidence, method: str) -> list[Markup]:
    return footnotes(evidence.notes, evidence.inputs, evidence.samples, method)


def footnotes(notes: Iterable[str], inputs: Mapping[str, str], samples: Sequence[str], method: str) -> list[Markup]:
    """The end of any result's HTML: its notes, and in small type what it was measured on, and how."""
    listed = "; ".join(input_lines(inputs, samples))
    asides = [tag("p", note, class_="nv-aside") for note in notes]
    return [*asides, tag("p", f"Measured with the {listed}. " if listed else "", method, class_="nv-small")]
