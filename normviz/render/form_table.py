"""The inspector's table of one match: the chain and each form, with error and time on each provider."""

from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from normviz.measure.comparing.evidence import Evidence, OnProvider, Probe
from normviz.measure.comparing.probes import TELLING_MEAN
from normviz.measure.comparing.ranking import is_needed, rank_forms, repairs, worse_probes
from normviz.measure.timing.speed import Timing
from normviz.providers.catalogue import ANY_GPU, label
from normviz.render.evidence import error_text
from normviz.render.markup import join, tag
from normviz.render.numbers import duration
from normviz.render.statement import TONE_SIGNS, Tone
from normviz.render.verdicts import verdict
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form

_OUTPUTS = {"same": "same", "better": "better", "different": "differ", "inconclusive": "unsure"}
_AT_MEAN = f"at mean {TELLING_MEAN}"
_COLUMNS = {
    "error": "Relative error against float64",
    _AT_MEAN: f"The same, on random inputs whose mean is {TELLING_MEAN} times their deviation",
    "time": "A form's time is a multiple of the chain's",
}
_LONGEST_BAR = 40


class FormCells:
    """Writes the HTML cells of the table that compares one match's forms with its chain.

    `evidence` has the comparison of each form that is measured so far. `breakage` says how the chain breaks in float16,
    and is empty unless an audit has found that it does.
    """

    def __init__(self, forms: Sequence[Form], evidence: Mapping[Form, Evidence], breakage: str) -> None:
        self._forms, self._evidence, self._breakage = forms, evidence, breakage
        runs = [run for found in evidence.values() for run in found.runs if run.provider != ANY_GPU]
        self._providers = list(dict.fromkeys(run.provider for run in runs))
        self._absent = {run.provider: run.unavailable for run in runs if run.unavailable}
        # A large mean is a hazard for norms. For other chains its column shows only if it sets a form apart.
        self._has_mean = any(form.finding.norm_nodes for form in forms) or any(map(_differs_at_mean, evidence.values()))
        self._columns = {title: tip for title, tip in _COLUMNS.items() if self._has_mean or title != _AT_MEAN}
        self._slowest = max([1, *(run.timing.ratio for run in runs if run.timing)])

    def head(self) -> Markup:
        cells = [tag("th", title, scope="col") for title in ("Form", "Opset", "Outputs")]
        for provider in self._providers:
            columns = {"": self._absent[provider]} if provider in self._absent else self._columns
            for position, (title, tip) in enumerate(columns.items()):
                name = "" if position else tag("strong", label(provider))
                cells.append(tag("th", name, f" {title}", scope="col", title=tip))
        return join(cells)

    def badges(self, form: Form | None) -> Markup:
        """The badge that names the providers on which a form is best. A `form` of None stands for the chain.

        Nothing is best on a provider until every recommendable form has been measured there.
        """
        best_on = [label(provider) for provider in self._providers if self._is_best(form, provider)]
        return tag("span", f"best on {', '.join(best_on)}", class_="nv-badge") if best_on else Markup()

    def of_chain(self) -> Markup:
        """The cells of the chain's row.

        Each form was measured beside the chain, on the same inputs, so any form's comparison has the chain's figures.
        """
        cells = [_cell(str(self._forms[0].finding.scope.opset)), self._chain_outputs()]
        for provider in self._providers:
            runs = filter(None, (self._run(form, provider) for form in self._forms))
            run = max(runs, key=lambda run: (len(run.probes), bool(run.timing)))
            if provider in self._absent:
                cells.append(_cell("not measured", tip=run.unavailable))
                continue
            cells += [_cell(error_text(probe.error_before) if probe else "–") for probe in self._probes(run)]
            cells.append(self._time(duration(run.timing.before), 1) if run.timing else _cell("–"))
        return join(cells)

    def of_form(self, form: Form) -> Markup:
        found = self._evidence.get(form)
        cells = [_cell(str(form.opset)), _outputs(form, found) if found else _cell("not measured")]
        for provider in self._providers:
            run = self._run(form, provider)
            if provider in self._absent:
                cells.append(_cell("not measured", tip=self._absent[provider]))
            elif found and run:
                cells += [*_errors(run, self._probes(run), found.tolerance), self._time_of(run)]
            else:
                cells += [_cell("")] * len(self._columns)
        return join(cells)

    def _run(self, form: Form, provider: str) -> OnProvider | None:
        runs = self._evidence[form].runs if form in self._evidence else ()
        return next((run for run in runs if run.provider == provider), None)

    def _probes(self, run: OnProvider) -> list[Probe | None]:
        """The probes whose errors the table shows for a provider.

        The first is the real sample on which the form fares worst, or random inputs of mean 0 if there is no real
        sample. The second, if it has a column, is random inputs of mean `TELLING_MEAN`.
        """
        real = [probe for probe in run.probes if probe.is_real]
        first = max(real, key=lambda probe: probe.error_after.error, default=run.probe_at(0))
        return [first, run.probe_at(TELLING_MEAN)] if self._has_mean else [first]

    def _is_best(self, form: Form | None, provider: str) -> bool:
        rivals = [each for each in self._forms if each.is_recommendable]
        runs = [self._run(each, provider) for each in rivals]
        if not runs or not all(run and run.probes and run.verdict() != "inconclusive" for run in runs):
            return False
        if ranked := rank_forms({each.name: self._evidence[each] for each in rivals}, provider):
            return form is not None and form.name == ranked[0]
        is_no_option = self._breakage or any(is_needed(self._evidence[each], provider) for each in rivals)
        return form is None and not is_no_option

    def _chain_outputs(self) -> Markup:
        if self._breakage:
            return _cell("float16", "bad", self._breakage)
        for found in self._evidence.values():
            if found.makes_runnable:
                return _cell("does not run", "warn")
            if found.makes_portable:
                return _cell("not portable", "warn")
            if any(repairs(found, run.provider) for run in found.completed):
                return _cell("far off", "warn", "On its real activations the chain is far from float64")
        return _cell("")

    def _time_of(self, run: OnProvider) -> Markup:
        if run.failure:
            return _cell("does not run", "bad", run.failure)
        if (timing := run.timing) is None:
            return _cell("no kernel" if run.is_stand_in or run.no_kernel else "–")
        tone = "warn" if timing.may_be_slower else "good" if timing.is_faster else None
        return self._time(ratio_text(timing), timing.ratio, tone, timing.verdict)

    def _time(self, text: str, ratio: float, tone: str | None = None, tip: str | None = None) -> Markup:
        bar = tag("span", class_="nv-time-bar", style=f"width: {_LONGEST_BAR * ratio / self._slowest:.0f}px")
        return tag("td", bar, tag("span", text, class_="nv-time"), data_tone=tone, title=tip)


class StatedCells:
    """Writes the cells of the table for a match whose forms cannot be measured alone, from the figures they state.

    `measured` has further columns, with what the whole model has shown of the form.
    """

    def __init__(self, finding: Finding, measured: Mapping[str, str]) -> None:
        self._finding, self._measured = finding, measured

    def head(self) -> Markup:
        return join(tag("th", title, scope="col") for title in ("Form", *self._finding.figures, *self._measured))

    def badges(self, form: Form | None) -> Markup:
        return Markup()

    def of_chain(self) -> Markup:
        return join(map(_cell, [*self._finding.figures.values(), *[""] * len(self._measured)]))

    def of_form(self, form: Form) -> Markup:
        return join(map(_cell, [*form.figures.values(), *self._measured.values()]))


def ratio_text(timing: Timing) -> str:
    return f"{timing.quotient:.2f}×" if timing.is_slower or timing.is_faster else f"≈{timing.ratio:.1f}×"


def _outputs(form: Form, found: Evidence) -> Markup:
    statement = verdict(found)
    if found.passed and form.trust == "approximate":
        return _cell("approximate", "warn", f"{statement}. {form.finding.deviation}")
    if found.passed and found.lacks_kernels:  # The form's own kernel has not run, so it gets no tick.
        return _cell(f"{_OUTPUTS[found.verdict]} on CPU", tip=str(statement))
    return _cell(_OUTPUTS[found.verdict], statement.tone, str(statement))


def _differs_at_mean(found: Evidence) -> bool:
    probes = filter(None, (run.probe_at(TELLING_MEAN) for run in found.runs))
    return any(probe.is_worse(found.tolerance) or probe.is_better(found.tolerance) for probe in probes)


def _errors(run: OnProvider, probes: Sequence[Probe | None], tolerance: float) -> Iterator[Markup]:
    for probe in probes:
        if probe is None or run.is_stand_in:
            yield _cell("–")
        elif probe in worse_probes(run, tolerance):
            yield _cell(error_text(probe.error_after), "warn", "Less accurate than the chain")
        elif probe.is_better(tolerance):
            yield _cell(error_text(probe.error_after), "good", "More accurate than the chain")
        else:
            yield _cell(error_text(probe.error_after))


def _cell(text: str, tone: Tone | None = None, tip: str | None = None) -> Markup:
    return tag("td", f"{TONE_SIGNS[tone]} {text}" if tone else text, data_tone=tone, title=tip)
