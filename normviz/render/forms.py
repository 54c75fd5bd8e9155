"""A chain and its forms side by side, as a table and as the reason for a recommendation."""

from collections.abc import Container, Iterator, Mapping, Sequence

from markupsafe import Markup

from normviz.forms.form import Form
from normviz.measure.evidence import Drawback, Evidence, Run
from normviz.measure.form import TELLING_MEAN
from normviz.measure.providers import label
from normviz.render.evidence import error_text
from normviz.render.markup import join, table, tag
from normviz.render.numbers import duration
from normviz.render.verdicts import not_measured

_HEAD = ("Form", "Opset", "Error", f"At mean {TELLING_MEAN}", "On real activations", "Time", "Verdict")
_DRAWBACKS = {
    Drawback.FAILS: "does not run",
    Drawback.DIFFERS: "outputs differ",
    Drawback.NANS: "NaN before and after",
    Drawback.LESS_ACCURATE: "less accurate",
    Drawback.SLOWER: "slower",
}


class FormTable:
    """`best` gives the name of a form for each provider, or None for the chain."""

    def __init__(self, evidence: Mapping[Form, Evidence], best: Mapping[str, str | None]) -> None:
        self._evidence, self._best = evidence, best

    def text(self) -> str:
        lines = []
        for provider in self._best:
            rows = [_HEAD, *self._rows(provider)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines.append(f"On {label(provider)}:")
            lines += [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]
        return "\n".join([*lines, *self._notes()])

    def html(self) -> Markup:
        parts = []
        for provider in self._best:
            parts += [tag("h4", f"On {label(provider)}"), table(_HEAD, self._rows(provider))]
        return join([*parts, *(tag("p", note, class_="nv-small") for note in self._notes())])

    def _rows(self, provider: str) -> Iterator[Sequence[str]]:
        runs = {form: evidence.on(provider) for form, evidence in self._evidence.items()}
        # Each form was measured beside the chain, on the same inputs.
        first = max(runs, key=lambda form: bool(runs[form].probes))
        time = duration(timing.before) if (timing := runs[first].timing) else "–"
        verdict = "✓ best" if self._best[provider] is None else ""
        yield "as exported", str(first.finding.scope.opset), *_errors(runs[first], of_chain=True), time, verdict
        for form, run in runs.items():
            time = f"{run.timing.ratio:.2f}×" if run.timing else "–"
            yield form.name, str(form.opset), *_errors(run, of_chain=False), time, self._verdict(form, run)

    def _verdict(self, form: Form, run: Run) -> str:
        if form.name == self._best[run.provider]:
            return "✓ best"
        if against := _against(run, self._evidence[form].tolerance):
            return f"⚠ {against}"
        return "no worse" if form.is_proved else f"{form.trust}, so never recommended"

    def _notes(self) -> list[str]:
        first = next(iter(self._evidence.values()))
        inputs = "; ".join(f"{name}: {text}" for name, text in first.inputs.items())
        failures = [
            f"'{form.name}' does not run on {label(run.provider)}: {run.failure}."
            for form, evidence in self._evidence.items()
            for run in evidence.runs
            if run.failure
        ]
        notes = dict.fromkeys(note for evidence in self._evidence.values() for note in evidence.notes)
        method = (
            "Errors are relative, against float64; the first two are on random inputs. "
            "A form's time is a multiple of the chain's."
        )
        return [*failures, *map(str, not_measured(first)), *notes, f"{method} Inputs: {inputs}."]


def recommendation(
    provider: str, evidence: Mapping[str, Evidence], chosen: str | None, overlapping: Container[str]
) -> str:
    """What was chosen, and then a sentence on each form."""
    winner = f"the form '{chosen}'" if chosen else "the chain"
    sentences = [f"On {label(provider)} {winner} is best."]
    for name, found in evidence.items():
        run = found.on(provider)
        overlap = ", but it overlaps an accepted form" if name in overlapping else ""
        sentences.append(f"'{name}': {_against(run, found.tolerance) or _in_favour(run, found.tolerance)}{overlap}.")
    return " ".join(sentences)


def _in_favour(run: Run, tolerance: float) -> str:
    gains = ["more accurate"] if any(probe.is_better(tolerance) for probe in run.probes) else []
    if run.timing and run.timing.is_faster:
        gains.append(run.timing.verdict)
    return ", ".join(gains) or "no worse"


def _against(run: Run, tolerance: float) -> str:
    words = dict(_DRAWBACKS)
    if run.timing:
        words[Drawback.SLOWER] = run.timing.verdict if run.timing.is_slower else "perhaps slower, in a noisy timing"
    return ", ".join(words[drawback] for drawback in run.drawbacks(tolerance))


def _errors(run: Run, *, of_chain: bool) -> Iterator[str]:
    real = next((probe for probe in run.probes if probe.is_real), None)
    for probe in (run.probe_at(0), run.probe_at(TELLING_MEAN), real):
        if probe:
            yield error_text(probe.error_before if of_chain else probe.error_after)
        else:
            yield "–"
