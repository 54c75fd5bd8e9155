"""A chain and its forms side by side, as a table and as the reason for a recommendation."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from markupsafe import Markup

from normviz.measure.comparing.evidence import Evidence, OnProvider, Outcome, Probe
from normviz.measure.comparing.probes import TELLING_MEAN
from normviz.measure.comparing.ranking import Drawback, drawbacks, is_needed, repairs, worse_probes
from normviz.providers.catalogue import label
from normviz.render.evidence import error_text
from normviz.render.markup import join, table, tag
from normviz.render.numbers import duration, short
from normviz.render.remarks import not_measured, of_one_pass
from normviz.render.verdicts import verdict
from normviz.rewrite.form import Form

_HEAD = ("Form", "Opset", "Error", f"At mean {TELLING_MEAN}", "On real activations", "Time", "Verdict")
_DRAWBACKS = {
    Drawback.FAILS: "does not run",
    Drawback.NO_KERNEL: "no kernel here",
    Drawback.DIFFERS: "outputs differ",
    Drawback.UNCHECKED: "could not be checked",
    Drawback.NOT_ON_REAL: "not tried on real activations",
    Drawback.LESS_ACCURATE: "less accurate",
    Drawback.SLOWER: "slower",
}


class FormTable:
    """A table of the errors and times of a chain and its forms on each provider, as text or as HTML.

    `best` gives the name of the best form for each provider, or None where the chain is best.
    """

    def __init__(self, evidence: Mapping[Form, Evidence], best: Mapping[str, str | None]) -> None:
        self._evidence, self._best = evidence, best

    def lines(self) -> list[str]:
        lines = []
        for provider in self._best:
            rows = [_HEAD, *self._rows(provider)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines.append(f"On {label(provider)}:")
            lines += [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]
        return [*lines, *self._notes()]

    def html(self) -> Markup:
        parts = []
        for provider in self._best:
            parts += [tag("h4", f"On {label(provider)}"), table(_HEAD, self._rows(provider))]
        return join([*parts, *(tag("p", note, class_="nv-small") for note in self._notes())])

    def _rows(self, provider: str) -> Iterator[Sequence[str]]:
        runs = {form: evidence.on(provider) for form, evidence in self._evidence.items()}
        # Each form was measured beside the chain, on the same inputs.
        first = max(runs, key=lambda form: len(runs[form].probes))
        time = duration(timing.before) if (timing := runs[first].timing) else "–"
        mark = "✓ best" if self._best[provider] is None else ""
        if self._evidence[first].makes_runnable:
            mark = "⚠ does not run"
        elif self._evidence[first].makes_portable:
            mark = "⚠ not portable"
        elif any(repairs(evidence, provider) for evidence in self._evidence.values()):
            mark = "⚠ far off"
        yield "as exported", str(first.finding.scope.opset), *_errors(runs[first], of_chain=True), time, mark
        for form, run in runs.items():
            time = f"{run.timing.ratio:.2f}×" if run.timing else "–"
            yield form.name, str(form.opset), *_errors(run, of_chain=False), time, self._verdict(form, run)

    def _verdict(self, form: Form, run: OnProvider) -> str:
        if form.name == self._best[run.provider]:
            return "✓ best"
        if against := _against(run, self._evidence[form].tolerance):
            return f"⚠ {', '.join(against)}"
        if form.hazard:
            return "used only if named"
        return "no worse" if form.is_recommendable else f"{form.trust}, so never recommended"

    def _notes(self) -> list[str]:
        first = next(iter(self._evidence.values()))
        inputs = "; ".join(f"{name}: {text}" for name, text in first.inputs.items())
        failures = [
            f"'{form.name}' does not run on {label(run.provider)}: {run.failure}."
            for form, evidence in self._evidence.items()
            for run in evidence.runs
            if run.failure
        ]
        failures += [
            f"{run.no_kernel}." for evidence in self._evidence.values() for run in evidence.runs if run.no_kernel
        ]
        notes = dict.fromkeys(note for evidence in self._evidence.values() for note in evidence.notes)
        method = (
            "Errors are relative, against float64; the first two are on random inputs. "
            "A form's time is a multiple of the chain's."
        )
        one_pass = dict.fromkeys(str(card) for evidence in self._evidence.values() for card in of_one_pass(evidence))
        failures += by_name_only(self._evidence)
        return [*failures, *map(str, not_measured(first)), *one_pass, *notes, f"{method} Inputs: {inputs}."]


def by_name_only(forms: Iterable[Form]) -> list[str]:
    """A sentence on each form that is passed over for its hazard, however well it measures."""
    return [f"'{form.name}' is used only if you name it: {form.hazard.reason}" for form in forms if form.hazard]


def recommendation(
    provider: str,
    evidence: Mapping[str, Evidence],
    chosen: str | None,
    overlapping: Container[str],
    *,
    is_judged_together: bool,
) -> str:
    """Explain a recommendation: say what was chosen, and then give a sentence on each form.

    `is_judged_together` says that the choice was made on the whole model, with all the proposed forms applied.
    """
    needed = [found for found in evidence.values() if is_needed(found, provider)]
    if chosen:
        sentences = [f"On {label(provider)} the form '{chosen}' is best."]
    elif is_judged_together:
        sentences = [f"On {label(provider)} it stays as it is."]
    elif needed or overlapping or not any(found.on(provider).probes for found in evidence.values()):
        sentences = [f"On {label(provider)} no form can be recommended, so the chain stays."]
    else:
        sentences = [f"On {label(provider)} the chain is best."]
    if needed:
        sentences.append(_why_needed(needed[0], provider))
    if is_judged_together:
        sentences.append("Measured alone:")
    for name, found in evidence.items():
        run = found.on(provider)
        overlap = ", but it overlaps an accepted form" if name in overlapping else ""
        remarks = [*_in_favour(run, found.tolerance), *_against(run, found.tolerance, in_detail=True)]
        sentences.append(f"'{name}': {', '.join(remarks) or 'no worse'}{overlap}.")
    return " ".join(sentences)


def together(whole: Evidence) -> str:
    """A sentence on how the whole model has fared with all the proposed forms."""
    if whole.verdict == "different":
        return f"With all the proposed forms the whole model fails. {verdict(whole)}."
    speed = whole.timing.verdict if whole.timing else f"{whole.verdict} outputs, not timed"
    return f"The whole model with all the proposed forms: {speed}."


def _why_needed(evidence: Evidence, provider: str) -> str:
    if evidence.makes_runnable:
        return "ONNX Runtime cannot run the chain at all."
    if evidence.makes_portable:
        return "The portable model cannot keep the op."
    error = max(probe.error_before.error for probe in evidence.on(provider).probes if probe.is_real)
    return f"On its real activations the chain has an error of {short(error)}."


def _in_favour(run: OnProvider, tolerance: float) -> Iterator[str]:
    if run.verdict() in ("same", "better"):
        if better := [probe for probe in run.probes if probe.is_better(tolerance)]:
            yield f"more accurate {_on(max(better, key=lambda probe: probe.is_real))}"
        if run.timing and run.timing.is_faster:
            yield run.timing.verdict


def _against(run: OnProvider, tolerance: float, *, in_detail: bool = False) -> list[str]:
    words = dict(_DRAWBACKS)
    if run.timing:
        words[Drawback.SLOWER] = run.timing.verdict if run.timing.is_slower else "perhaps slower, in a noisy timing"
    if in_detail:
        differing = [probe for probe in run.probes if probe.decides and probe.difference.outcome == Outcome.DIFFERENT]
        worse = worse_probes(run, tolerance)
        if differing:
            first = differing[0]
            words[Drawback.DIFFERS] += (
                f" {_on(first)}, {'with' if first.adds_nans else 'by Δ'} {error_text(first.difference)}"
            )
        words[Drawback.LESS_ACCURATE] += f" {_on(worse[0])}" if worse else " on its real activations"
        words[Drawback.FAILS] += f" ({run.failure})"
        words[Drawback.UNCHECKED] += (
            f", since the chain does not run by itself ({run.unchecked})" if run.unchecked else ""
        )
    found = drawbacks(run, tolerance)
    return [words[each] for each in found if each != Drawback.LESS_ACCURATE or Drawback.DIFFERS not in found]


def _on(probe: Probe) -> str:
    if probe.mean:
        return f"at {probe.name}"
    return f"on {probe.name}" if probe.is_real else f"on {probe.name} inputs"


def _errors(run: OnProvider, *, of_chain: bool) -> Iterator[str]:
    real = next((probe for probe in run.probes if probe.is_real), None)
    for probe in (run.probe_at(0), run.probe_at(TELLING_MEAN), real):
        if probe:
            yield error_text(probe.error_before if of_chain else probe.error_after)
        else:
            yield "–"
