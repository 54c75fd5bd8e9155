"""The result of a float16 audit, as text and as HTML."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from normviz.graph.facts import MAX_FLOAT16
from normviz.measure.float16.record import TOLERANCE, AsRun, AuditRecord, Break, TensorRange
from normviz.render import plots
from normviz.render.evidence import card_row, footnotes
from normviz.render.evidence_text import input_lines
from normviz.render.markup import collapsed, join, table, tag
from normviz.render.numbers import counted, short
from normviz.render.origin import nodes_text
from normviz.render.statement import Figure, Statement, figure

_MAX_LINES, _MAX_ROWS, _OPEN_ROWS = 5, 100, 8
_FINDINGS_HEAD = ("Node", "Problem", "Match", "Fixed by")
_NOUNS = {
    "overflow": "overflow",
    "underflow": "underflow",
    "nan": "NaN",
    "rounding": "inaccurate result",
    "positions": "inaccurate position encoding",
}
_REST = ": rounding adds up, or the model magnifies it. Judge it on your own task, or leave it in float32"
_TO_CONVERT = "With the precision float16, normviz converts and repairs the model itself, and has further remedies."
_HOW_TO_KEEP = "This list is for another tool's converter. Audit the result of that."
_METHOD = (
    "Each op computes in float32 and its result is rounded to float16, as on a GPU. A runtime that fuses a chain by "
    "itself may escape a finding. Ranges are from a run in float32, and errors are relative, against that run. "
    f"Headroom is {MAX_FLOAT16:,.0f} over a tensor's largest magnitude, masks aside."
)


def sentence(found: Break) -> str:
    return f"{found.op} '{found.node}' {_what_happens(found)}. {_remedy(found)}"


def lines(record: AuditRecord) -> list[str]:
    """The audit as lines for a terminal, with the verdict last."""
    body = [*input_lines(record.inputs, record.samples), *map(sentence, record.breaks[:_MAX_LINES])]
    if rest := record.breaks[_MAX_LINES:]:
        body.append(f"and {counted(len(rest), 'further finding')}")
    body += [*record.notes[:_MAX_LINES], *map(str, _remarks(record))]
    return [_title(record), *(f"  {line}" for line in body), str(_verdict(record))]


def everything(record: AuditRecord) -> Markup:
    parts = [tag("h3", _title(record)), card_row([_verdict(record), *_remarks(record)])]
    if not record.passed:
        parts.append(tag("p", _TO_CONVERT, class_="nv-aside"))
    if record.tensors:
        points = {"before": list(_along_depth(record.tensors, record.tensors))}
        if record.tensors_after:
            points["after"] = list(_along_depth(record.tensors_after, record.tensors))
        parts.append(tag("div", plots.headroom(points), class_="nv-figure"))
    if record.breaks:
        rows = [(each.node, _what_happens(each), _match_of(each), _form_of(each)) for each in record.breaks]
        parts.append(table(_FINDINGS_HEAD, rows[:_OPEN_ROWS]))
        if rest := rows[_OPEN_ROWS:]:
            parts.append(collapsed(counted(len(rest), "further finding"), table(_FINDINGS_HEAD, rest)))
    if record.keep_in_float32:
        how = tag("p", _HOW_TO_KEEP, class_="nv-small")
        code = tag("pre", f"node_block_list = {record.keep_in_float32!r}", class_="nv-code")
        parts.append(collapsed(f"{counted(len(record.keep_in_float32), 'node')} to keep in float32", join([how, code])))
    if record.tensors:
        parts.append(collapsed("The tensors with the least headroom", _ranges(record.tensors)))
    return join([*parts, *footnotes(record.notes, record.inputs, record.samples, _METHOD)])


def _along_depth(tensors: Sequence[TensorRange], original: Sequence[TensorRange]) -> Iterator[plots.HeadroomPoint]:
    """Yield a point of the headroom plot for each tensor, at the depth that the tensor has in the original model.

    A tensor that the original lacks gets the depth of the tensor before it.
    """
    depths, depth = {each.name: (k + 0.5) / len(original) for k, each in enumerate(original)}, 0.0
    for each in tensors:
        depth = depths.get(each.name, depth)
        yield plots.HeadroomPoint(depth, each.node, each.headroom)


def _title(record: AuditRecord) -> str:
    return f"{record.subject}, {'if it were converted to' if record.is_simulated else 'in'} float16"


def _verdict(record: AuditRecord) -> Statement:
    if math.isfinite(record.error):
        error = ["the outputs' relative error is ", figure(record.error)]
    else:
        error = [record.mismatch or "the outputs hold NaN or infinity"]
    if record.as_run and record.as_run.failure and not record.breaks:
        return _as_run(record, record.as_run)
    if record.breaks:
        counts = Counter(_NOUNS[each.problem] for each in record.breaks)
        found = ", ".join(counted(count, noun) for noun, count in counts.items())
        return Statement("bad", "Breaks in float16", [f"{found}; ", *error])
    if record.error > TOLERANCE:
        past = ", past the tolerance of ", figure(TOLERANCE)
        return Statement("bad", "Inaccurate in float16", [*error, *past, ". No one node is at fault", _REST])
    if record.as_run and not record.runs_as_it_is:
        return _as_run(record, record.as_run)
    return Statement("warn", "Inconclusive", [record.doubts[0]]) if record.doubts else _safe(record, error)


def _as_run(record: AuditRecord, found: AsRun) -> Statement:
    if found.failure:
        return Statement("bad", "ONNX Runtime cannot run this file", [found.failure])
    detail = ["with no rounding between nodes, the outputs' relative error is ", figure(found.error)]
    advice = "keep that part in float32" if record.is_simulated else "convert anew, with that part left in float32"
    where = [f". It begins at {nodes_text(found.origin)}; {advice}"] if found.origin else []
    title = f"{'Once converted, wrong' if record.is_simulated else 'Wrong'} in a default session on the CPU"
    return Statement("bad", title, [*detail, *where])


def _safe(record: AuditRecord, error: Sequence[str]) -> Statement:
    """The verdict of an audit that found nothing wrong.

    A tensor may still overflow, but if the audit does not list it as a finding, it has been shown to do no harm.
    """
    if record.is_barely_safe:
        detail = ["slightly larger activations would overflow; on these inputs ", *error]
        return Statement("warn", "Safe in float16, but barely", detail)
    detail = ["on these inputs nothing breaks, and ", *error]
    if record.long_sums:
        return Statement("warn", "Safe in float16 on a device that adds in float32", detail)
    return Statement("good", "Safe in float16", detail)


def _remarks(record: AuditRecord) -> Iterator[Statement]:
    if record.error_after is not None:
        forms = Counter(form.name for form in record.fixes.values())
        folds = " and ".join(f"{counted(count, 'fold')} as '{name}'" for name, count in forms.items())
        further = len(record.fixes.keys() - {each.match_id for each in record.breaks})
        margin = f" ({further:,} of them as a precaution)" if further else ""
        yield _way_out("Folding", f"with {folds}{margin}", record.error_after, as_run=record.as_run_after)
    if record.error_kept is not None:
        kept = counted(len(record.keep_in_float32), "node")
        how = f"with {kept} left out of the conversion"
        # A float16 model's constants are rounded already, so keeping its nodes mends no default session.
        as_run = None if record.is_simulated else record.as_run
        rest = f". No further node is at fault{_REST}"
        yield _way_out("Keeping nodes in float32", how, record.error_kept, rest, as_run)
    if record.as_run and not record.runs_as_it_is and _as_run(record, record.as_run) != _verdict(record):
        yield _as_run(record, record.as_run)
    if record.tensors and not record.breaks:
        tightest = min(record.tensors, key=lambda each: each.headroom)
        yield Statement("plain", "Least headroom", headroom_at(tightest.node, tightest.headroom, is_harmless=True))


def headroom_at(node: str, headroom: float, *, is_harmless: bool) -> list[str]:
    """Say how near a node's result is to overflowing, as pieces of text for the detail of a `Statement`."""
    factor = Figure(f"{short(headroom)}×")
    if headroom >= 1:
        return [f"the result of '{node}' could grow ", factor, " before it overflows"]
    return [factor, f", at '{node}', which overflows{' and does no harm' if is_harmless else ''}"]


def _way_out(title: str, how: str, error: float, if_not_enough: str = "", as_run: AsRun | None = None) -> Statement:
    detail = [f"{how} the error is ", figure(error)]
    if error <= TOLERANCE and as_run and not as_run.passed:
        return Statement("warn", f"{title} fixes it, except in a default session on the CPU", detail)
    if error <= TOLERANCE:
        return Statement("good", f"{title} fixes it", detail)
    return Statement("warn", f"{title} is not enough", [*detail, if_not_enough if math.isfinite(error) else ""])


def _what_happens(found: Break) -> str:
    match found.problem:
        case "overflow":
            return f"overflows: it reaches {short(found.value)}"
        case "underflow":
            return f"underflows: it needs {short(found.value)}"
        case "nan":
            return "gives NaN, in float32 too" if math.isnan(found.value) else "gives NaN"
        case "rounding":
            return "loses its accuracy to rounding"
        case "positions":
            return (
                f"gets rotary or sinusoidal positions wrong: angles of up to {short(found.value)} lose their fractions"
            )


def _remedy(found: Break) -> str:
    if found.form:
        return f"The form '{found.form.name}' of '{found.match_id}' fixes that."
    return (
        f"No form of '{found.match_id}' fixes that."
        if found.match_id
        else "It lies outside the norms, so no fold fixes that."
    )


def _match_of(found: Break) -> str:
    return tag("span", found.match_id, data_match=found.match_id) if found.match_id else "–"


def _form_of(found: Break) -> str:
    return found.form.name if found.form else "no form"


def _ranges(tensors: Sequence[TensorRange]) -> Markup:
    tightest = sorted(tensors, key=lambda each: each.headroom)[:_MAX_ROWS]
    rows = [(each.name, short(each.low), short(each.high), f"{short(each.headroom)}×") for each in tightest]
    return table(("Tensor", "Min", "Max", "Headroom"), rows)
