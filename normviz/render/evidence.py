"""A comparison as HTML: for the notebook, the inspector's tabs and the report."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from normviz.measure.evidence import Evidence, Probe, Run
from normviz.measure.metrics import DECADES, NOISE, Difference
from normviz.measure.providers import CPU, label
from normviz.render import plots
from normviz.render.markup import join, table, tag
from normviz.render.numbers import duration, short
from normviz.render.verdicts import Figure, Verdict, verdicts


def everything(evidence: Evidence) -> Markup:
    return join([tag("h3", evidence.subject), details(evidence)])


def details(evidence: Evidence) -> Markup:
    timings = speed(replace(evidence, notes=(), inputs={})) if evidence.timing else ""
    return join([cards(evidence), accuracy(evidence), timings])


def cards(evidence: Evidence) -> Markup:
    def card(verdict: Verdict) -> Markup:
        parts = (tag("span", part, class_="nv-number") if isinstance(part, Figure) else part for part in verdict.detail)
        return tag("div", tag("strong", verdict.heading), tag("span", *parts), class_=f"nv-card nv-{verdict.tone}")

    return tag("div", *map(card, verdicts(evidence)), class_="nv-cards")


def accuracy(evidence: Evidence) -> Markup:
    sections = [section for run in evidence.completed for section in _accuracy_on(run, evidence.tolerance)]
    if evidence.folds:
        rows = [(f.subject, short(f.difference), short(f.tolerance), _passes(f.passed)) for f in evidence.folds]
        sections += [tag("h4", "Each fold alone"), table(("Fold", "Δ", "Tolerance", "Verdict"), rows)]
    method = (
        "Δ is the relative error of after against before: the max absolute error as a share of the output's peak. "
        "The other errors are against float64, in the same unit. The tolerance is "
        f"{short(evidence.tolerance)} ({evidence.precision}). ONNX Runtime {evidence.runtime}, optimizations off."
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
        sections.append(tag("h4", f"Kernels that ran on {label(run.provider)}"))
        if run.norm_share is not None:
            sections.append(tag("p", f"The norms take {run.norm_share:.0%} of the original's time."))
        sections.append(tag("div", *(_kernels(run, side) for side in run.kernels), class_="nv-row"))
    for run in evidence.runs:
        if cause := run.unavailable or run.failure:
            state = "unavailable" if run.unavailable else "failed"
            sections.append(tag("p", tag("strong", f"{label(run.provider)}: {state}. "), cause, class_="nv-aside"))
    method = (
        "Medians of warm runs, before and after in turns, with the runtime's optimizations on. The interval holds "
        f"the ratio with 99% confidence; one that comes within {NOISE:.0%} of 1 is no measurable difference."
    )
    return join([*sections, *_footnotes(evidence, method)])


def _accuracy_on(run: Run, tolerance: float) -> Iterator[Markup]:
    yield tag("h4", f"Outputs on {label(run.provider)}")
    if run.failure:
        yield tag("p", run.failure, class_="nv-aside")
    if run.probes:
        head: tuple[str, ...] = ("Input", "Mean ÷ deviation", "Δ", "Error before", "Error after", "The fold is")
        yield table(head, [_probe_row(probe, tolerance) for probe in run.probes])
    elif run.outputs:
        head = ("Output", "Δ (least tolerance)", "Max abs. error", "Mean", "Index", "NaNs before, after", "Verdict")
        yield table(head, [_output_row(output, tolerance) for output in run.outputs])
    yield tag("div", *_plots(run, tolerance), class_="nv-row")
    if run.against_cpu:
        gap = short(max(output.relative_error for output in run.against_cpu))
        yield tag("p", f"After the change, {label(run.provider)} and {label(CPU)} differ by Δ {gap}.")


def _plots(run: Run, tolerance: float) -> Iterator[Markup]:
    if len(swept := [probe for probe in run.probes if probe.mean is not None]) > 1:
        series = {
            "before": [probe.error_before.relative_error for probe in swept],
            "after": [probe.error_after.relative_error for probe in swept],
        }
        ticks = [str(probe.mean) for probe in swept]
        yield plots.lines("Error against input mean", "input mean", ticks, series, tolerance)
    if run.drift:
        series = {"after": [fold.relative_error for fold in run.drift]}
        yield plots.lines("Drift along depth", "fold", [fold.name for fold in run.drift], series, tolerance)
    if (worst := max(run.outputs, key=lambda output: output.relative_error, default=None)) and worst.histogram:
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
    return "tolerable" if probe.is_worse(0) else "alike"


def _output_row(output: Difference, tolerance: float) -> tuple[str, ...]:
    nans, verdict = (
        f"{output.nans_before}, {output.nans_after}",
        output.mismatch or _passes(output.relative_error <= tolerance),
    )
    return (
        output.name,
        error_text(output),
        short(output.max_abs_error),
        short(output.mean),
        str(list(output.index)),
        nans,
        verdict,
    )


def error_text(difference: Difference) -> str:
    if difference.nans_after > difference.nans_before:
        return f"NaN in {difference.nans_after / sum(difference.histogram):.0%}"
    return short(difference.relative_error)


def _passes(passed: bool) -> str:
    return "✓ passes" if passed else "✕ fails"


def _kernels(run: Run, side: str) -> Markup:
    kernels = run.kernels[side]
    seconds = sum(kernel.seconds for kernel in kernels) or 1
    rows = [
        (
            k.op if k.provider == run.provider else f"{k.op} (on {label(k.provider)})",
            str(k.count),
            f"{k.seconds / seconds:.0%}",
        )
        for k in kernels
    ]
    total = sum(kernel.count for kernel in kernels)
    fallen = f", {run.on_cpu(side)} on the CPU" if run.provider != CPU else ""
    return table((f"{side.capitalize()}: {total} kernels{fallen}", "Count", "Share"), rows)


def _footnotes(evidence: Evidence, method: str) -> list[Markup]:
    inputs = "; ".join(f"{name}: {text}" for name, text in evidence.inputs.items())
    notes = [tag("p", note, class_="nv-aside") for note in evidence.notes]
    return [*notes, tag("p", f"Inputs: {inputs}. " if inputs else "", method, class_="nv-small")]
