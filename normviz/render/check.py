"""The result of a check, which runs one model in several ways, as text and as HTML."""

from collections.abc import Iterator

from markupsafe import Markup

from normviz.measure.checking.record import CheckedRun, CheckOrigin, CheckRecord
from normviz.measure.comparing.evidence import Outcome
from normviz.render.evidence import VERDICTS, card_row, footnotes, output_table
from normviz.render.evidence_text import figures_of, input_lines, worst_first
from normviz.render.markup import collapsed, join, table, tag
from normviz.render.numbers import counted, short
from normviz.render.origin import grounds, place_text
from normviz.render.pictures import before_after
from normviz.render.pictures.region import Region
from normviz.render.statement import Statement
from normviz.render.verdicts import gap_of, why_outputs_show_nothing

_MAX_NOTES, _MAX_DRAWN = 6, 24


def lines(record: CheckRecord) -> list[str]:
    """The check as lines for a terminal, with the verdict last."""
    runs = [f"{run.name}: {_sign(run)}. {_result(run)}" for run in record.runs]
    body = [*input_lines(record.inputs, record.samples), *runs, *record.notes[:_MAX_NOTES], *map(str, _remarks(record))]
    return [_title(record), *(f"  {line}" for line in body), str(verdict(record))]


def everything(record: CheckRecord) -> Markup:
    parts = [tag("h3", _title(record)), card_row([verdict(record), *_remarks(record)])]
    parts.append(
        table(("Run", "Verdict", "Worst output"), [(run.name, _sign(run), _result(run)) for run in record.runs])
    )
    if origin := record.origin:
        parts.append(_picture(origin))
    for run in (run for run in record.runs if run.outputs):
        parts.append(collapsed(f"All outputs: {run.name}", *output_table(run.outputs)))
    method = (
        "Each run is compared with the CPU with optimizations off. Δ is the largest error as a share of the "
        "output's largest magnitude. "
        f"The tolerance is {short(record.tolerance)}. ONNX Runtime {record.runtime}."
    )
    return join([*parts, *footnotes(record.notes, record.inputs, record.samples, method)])


def verdict(record: CheckRecord) -> Statement:
    if wrong := [run for run in record.runs if run.verdict == "different"]:
        return _wrong(next((run for run in wrong if run.origin), wrong[0]))
    if not record.passed:
        return Statement("warn", "Inconclusive", _why_inconclusive(record))
    runs = [run for run in record.runs if run.verdict]
    worst = worst_first([output for run in runs for output in run.outputs])[0]
    scope = "; ".join(run.name for run in runs)
    if absent := dict.fromkeys(run.name for run in record.runs if run.unavailable):
        scope += f"; not run: {', '.join(absent)}"
    if any(run.is_right_by_nodes for run in runs):
        return Statement(
            "good",
            "The runs agree, node by node",
            [
                "the outputs magnify rounding, but each node is right on the CPU's own inputs",
                f" ({scope})",
            ],
        )
    return Statement("good", "The runs agree", [*gap_of(worst), f" ({scope})"])


def _picture(origin: CheckOrigin) -> Markup:
    """Draw the nodes at which a run goes wrong, or only the last of them if there are many."""
    nodes = origin.part.computing
    region = Region("The origin", nodes[-_MAX_DRAWN:], fault=None if nodes[1:] else nodes[0], heading="The origin")
    remarks: list[str] = [f"The {len(nodes) - _MAX_DRAWN:,} nodes before these are not drawn."] * (
        len(nodes) > _MAX_DRAWN
    )
    if origin.match:
        remarks.append(join(["It lies in the match ", tag("span", origin.match, data_match=origin.match), "."]))
    return before_after.as_html(region, remarks)


def _title(record: CheckRecord) -> str:
    return f"{record.subject}, checked against the CPU with optimizations off"


def _sign(run: CheckedRun) -> str:
    return VERDICTS[run.verdict] if run.verdict else "not measured"


def _result(run: CheckedRun) -> str:
    if cause := run.unavailable or run.failure:
        return cause
    worst = next(iter(worst_first(run.outputs)), None)
    if worst is None:
        return "It gives no output"
    return worst.mismatch or f"'{worst.name}': {figures_of(worst)}"


def _wrong(run: CheckedRun) -> Statement:
    if run.failure:
        title, detail = f"Does not run on {run.name}", [run.failure]
    else:
        worst = worst_first(run.outputs)[0]
        title = "Not as expected" if run.is_against_expected else f"Differs on {run.name}"
        detail = [worst.mismatch] if worst.mismatch else [f"'{worst.name}': ", *gap_of(worst)]
    if run.origin:
        others = len(run.origin.also_wrong)
        too = f", and {counted(others, 'node')} before it {'are' if others > 1 else 'is'} wrong too" if others else ""
        detail.append(f". The origin is {_place(run.origin)}{too}")
    elif not run.failure and not any(each.mismatch or each.nans_before for each in run.outputs):
        detail.append(". No node is wrong by itself, so small errors add up")
    if run.passes:
        detail.append(f". The runtime's optimizer is at fault: switch off {' and '.join(run.passes)}")
    if run.origin and run.origin.form:
        detail.append(f". The form '{run.origin.form}' cures that run")
    return Statement("bad", title, detail)


def _place(origin: CheckOrigin) -> str:
    module = (
        f", ending at the expected tensor '{origin.saved_as}'" if origin.saved_as not in (None, origin.tensor) else ""
    )
    return f"{place_text(origin)}{module}"


def _remarks(record: CheckRecord) -> Iterator[Statement]:
    for run in record.runs:
        if origin := run.origin:
            place = [] if origin is record.origin else [f"on {run.name} it is {place_text(origin)}. "]
            yield Statement(
                "plain",
                "A further origin" if place else "Evidence for the origin",
                [
                    *place,
                    *grounds(origin, max((each.tolerance for each in run.outputs), default=0)),
                    *_how_to_narrow(run, origin),
                ],
            )
            yield from _of_form(run, origin)
        if run.passes:
            yield Statement(
                "good",
                "A session without that pass is right",
                [f"give InferenceSession disabled_optimizers={list(run.passes)!r}"],
            )


def _how_to_narrow(run: CheckedRun, origin: CheckOrigin) -> list[str]:
    is_wide = run.is_against_expected and len(origin.nodes) > 1 and not origin.match
    return [". To narrow it down, save more inner tensors"] if is_wide else []


def _of_form(run: CheckedRun, origin: CheckOrigin) -> Iterator[Statement]:
    if origin.form:
        others = len(origin.cured_matches) - 1
        where = f"{origin.match}{f' and the {others:,} like it' if others else ''}"
        detail = f"with that form for {where}, the outputs are right in the run “{run.name}”"
        yield Statement("good", f"The form '{origin.form}' cures it", [detail])


def _why_inconclusive(record: CheckRecord) -> list[str]:
    if record.doubts:
        return [record.doubts[0]]
    if not (runs := [run for run in record.runs if run.verdict == "inconclusive"]):
        return [
            "there was no run to compare with the CPU. Name a provider that runs the model, or give expected tensors"
        ]
    if runs[0].unavailable:
        return [f"you asked for {runs[0].name}, which did not start"]
    if any(output.outcome == Outcome.MAGNIFIED for output in runs[0].outputs):
        worst = worst_first(runs[0].outputs)[0]
        return [
            f"on {runs[0].name}, '{worst.name}' is off by ",
            *gap_of(worst),
            ". No node was found at fault, and the model magnifies rounding that much",
        ]
    return why_outputs_show_nothing(runs[0].outputs)
