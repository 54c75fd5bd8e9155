"""The result of a conversion to float16, as text and as HTML."""

import math
from collections.abc import Iterator

from markupsafe import Markup

from normviz.measure.converting.record import ConversionRecord, RunResult, Tradeoff
from normviz.measure.float16.record import THIN
from normviz.render import plots
from normviz.render.audit import headroom_at
from normviz.render.evidence import card_row, footnotes
from normviz.render.evidence_text import input_lines
from normviz.render.markup import join, table, tag
from normviz.render.numbers import counted, in_bytes, short
from normviz.render.statement import Figure, Statement, figure

_BETTER = 0.8
"""A failing verdict names a trade-off only if its error is below this share of the result's."""
_USELESS = 0.25
"""The error from which a larger tolerance is no longer suggested."""
_MOSTLY = 0.5
"""The share of the weights in float32 from which a conversion that passes gets a warning."""
_METHOD = (
    "Errors are relative, against the original in float32. Where rounding is simulated, each op computes in float32 "
    "and its result is rounded to float16, as on a GPU."
)


def lines(record: ConversionRecord) -> list[str]:
    """The result as lines for a terminal, with the verdict last."""
    body = [*input_lines(record.inputs, record.samples), *map(_of_run, record.runs), *map(str, _facts(record))]
    body += [f"with {_kept(each)}: Δ {short(each.error)}" for each in record.tradeoffs]
    return [_title(record), *(f"  {line}" for line in (*body, *_notes(record))), str(verdict(record))]


def everything(record: ConversionRecord) -> Markup:
    parts = [tag("h3", _title(record)), card_row([verdict(record), *_facts(record)])]
    if record.tradeoffs:
        points = [(each.share_in_float32, each.error, _kept(each)) for each in record.tradeoffs]
        titles = "Error against the share in float32", "weights in float32"
        plot = tag("div", plots.tradeoff(*titles, points, record.tolerance), class_="nv-figure")
        rows = [_row(each, record.tolerance) for each in record.tradeoffs]
        parts.append(tag("div", plot, table(("Regions in float32", "Weights", "Error"), rows), class_="nv-beside"))
    rows = [(run.name, run.failure or short(run.error), run.output, run.sample) for run in record.runs]
    parts.append(table(("Run", "Error", "Worst output", "On"), rows))
    return join([*parts, *footnotes(_notes(record), record.inputs, record.samples, _METHOD)])


def verdict(record: ConversionRecord) -> Statement:
    worst, whose = record.worst, "your" if record.is_given else "generated"
    if record.passed:
        detail = ["Δ ", figure(worst.error), f" on {whose} inputs, tolerance ", figure(record.tolerance)]
        if record.share_in_float32 > _MOSTLY:
            return Statement("warn", "Within the tolerance, but most weights stay in float32", detail)
        return Statement("good", "Within the tolerance in float16", detail)
    if worst.error <= record.tolerance:
        return Statement("warn", "Inconclusive", [record.doubts[0]])
    reached = (
        [worst.failure or "the outputs hold NaN or infinity"]
        if math.isinf(worst.error)
        else ["Δ ", figure(worst.error)]
    )
    detail = [*reached, f" on {worst.sample} ({worst.name}), tolerance ", figure(record.tolerance), *_way_out(record)]
    return Statement("bad", "Not within the tolerance in float16", detail)


def _way_out(record: ConversionRecord) -> Iterator[str]:
    """The cause of a failure as far as it is known, and what the user can do about it."""
    if record.headroom <= 1:
        yield from (f". '{record.peak_node}' reaches ", figure(record.peak), ", which float16 cannot hold")
        yield ". If its remedy is rejected or the weights have changed, accept it or let Recommend search again"
        yield ". If it is an input or an output, convert without those" if record.converts_interface else ""
    elif record.runs[0].error <= record.tolerance and record.fragile_integers:
        yield f". The model came with {record.fragile_integers} in float16, where it works out an integer by a "
        yield "rounding that this session leaves out. Convert the float32 model instead"
    elif record.runs[0].error <= record.tolerance:
        yield ". With its optimizations off the CPU is within that, so 'normviz check' may find a fault of the runtime"
    elif math.isfinite(record.error):
        best = min(record.tradeoffs, key=lambda each: each.error, default=None)
        if best and best.regions and best.error < _BETTER * record.error:
            yield from (f". With {_kept(best)} it reached Δ ", figure(best.error))
        yield ". If that will do for your task, give a larger tolerance" if record.error < _USELESS else ""
        yield "" if record.is_given else ". Real inputs may fare better than generated ones"


def _facts(record: ConversionRecord) -> Iterator[Statement]:
    sizes = [Figure(in_bytes(record.size_before)), " → ", Figure(in_bytes(record.size))]
    kept = [Figure(_percent(record.share_in_float32)), " of the weights in float32, ", counted(record.casts, "Cast")]
    yield Statement("plain", "Size", [*sizes, ", ", *kept])
    if record.remedies:
        each = ", ".join(f"{count:,} {name}" for name, count in record.remedies.items())
        yield Statement("plain", "Remedies", [each])
    if record.passed and record.tradeoffs and record.tradeoffs[0].error > record.tolerance:
        advice = "other inputs may be further off than these, so give several that differ"
        yield Statement("warn", "The model magnifies rounding", [advice])
    if record.unstable:
        tokens = f"{counted(len(record.unstable), 'generated token')}, off by up to "
        why = ". One rounding step moves the original about as far there. Give real inputs"
        yield Statement("warn", "Not counted", [tokens, figure(max(record.unstable)), why])
    if not record.peak_node and record.passed:
        yield Statement("warn", "Nothing computes in float16", ["each node needs float32, or has no float16 version"])
    if record.peak:
        detail = headroom_at(record.peak_node, record.headroom, is_harmless=record.passed)
        yield Statement("warn" if record.headroom < THIN else "plain", "Least headroom", detail)


def _notes(record: ConversionRecord) -> Iterator[str]:
    if record.masks:
        yield f"A mask value that is too low for float16 became −49,152 in {counted(record.masks, 'constant')}."
    yield from record.notes


def _title(record: ConversionRecord) -> str:
    return f"{record.subject} in float16"


def _of_run(run: RunResult) -> str:
    return f"{run.name}: {run.failure or f'Δ {short(run.error)}'}"


def _kept(point: Tradeoff) -> str:
    return f"{counted(point.regions, 'region')} and {_percent(point.share_in_float32)} of the weights in float32"


def _row(point: Tradeoff, tolerance: float) -> tuple[object, ...]:
    error = f"{'✓' if point.error <= tolerance else '✕'} {short(point.error)}"
    return tag("span", point.regions, data_regions=point.regions), _percent(point.share_in_float32), error


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}".replace(".0%", "%")
