"""Compare one chain with one form of it, and both with the reference result in float64."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from normviz.files.weights import Array
from normviz.measure.comparing import each_provider
from normviz.measure.comparing.default_session import in_default_sessions
from normviz.measure.comparing.evidence import FAR, DefaultSession, Evidence, OnProvider, Outcome, Output, Probe
from normviz.measure.comparing.excerpt import Excerpt, excerpt, free_inputs
from normviz.measure.comparing.judging import outcome_of_probe, output_of, worst
from normviz.measure.comparing.probes import Case, cases
from normviz.measure.inputs.activations import Activations
from normviz.measure.inputs.samples import Sample, Sampler, sampler_for
from normviz.measure.metrics import Difference, difference
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precision_of
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.starting import environment_notes
from normviz.measure.running.subject import Subject
from normviz.providers import catalogue
from normviz.providers.catalogue import CPU, has_kernels_of, label
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

_TIMING_SECONDS = 0.4
_NO_KERNEL = (
    "is not a registered function/op",
    "Could not find an implementation",
    "under development",
    "Kernel not found",
)
"""The phrases with which ONNX Runtime says that it lacks an op or an opset."""


class FormMeter:
    """Compares forms with their chains, one after another in one worker.

    The forms in `real` are also tried on the activations that reach their chains, for which the model must be run. That
    run uses `samples` if there are any, and otherwise the inputs that `options` describe.
    """

    def __init__(
        self,
        runtime: Runtime,
        rewriter: Rewriter,
        options: Options,
        real: Collection[Form],
        samples: Sequence[Sample] = (),
    ) -> None:
        self._runtime, self._rewriter, self._options, self._real = runtime, rewriter, options, set(real)
        self._sampler = sampler_for(runtime, Subject(rewriter.model, rewriter.main), options)
        self._activations = activations_of(runtime, rewriter, real, samples or self._sampler)

    def compare(self, subject: str, form: Form, *, extreme: bool = True, default: bool = True) -> Evidence:
        """Compare a form with its chain on each provider.

        `extreme` adds the extreme inputs, which only give warnings. `default` adds a run in a default session.
        """
        runtime, options, is_chosen = self._runtime, self._options, self._sampler.is_chosen
        part, notes, real = excerpt(self._rewriter, form), environment_notes(runtime), []
        try:
            real = self._real_inputs(part)
        except RunError as error:
            if is_chosen and form.finding.scope is self._rewriter.main:
                raise
            notes.append(f"No real activations: {error}")
        probed = list(cases(part, real, options.seed, like_real=is_chosen, extreme=extreme))
        precision = precision_of(form.finding.dtype)
        results = each_provider.on_each_provider(
            runtime, options, _ChainAndForm(runtime, part, probed, precision, options, default).measure
        )
        feeds = probed[0].feeds
        return Evidence(
            subject,
            precision,
            options.tolerance_for(precision),
            {name: f"{array.dtype.name} {list(array.shape)}, seed {options.seed}" for name, array in feeds.items()},
            results,
            runtime.about["version"],
            (*notes, *each_provider.notes_on(results, part.before, part.after, options)),
            fingerprint=self._sampler.fingerprint,
            makes_runnable=bool(part.before.stand_ins),
            makes_portable=self._rewriter.cannot_stay(form.finding),
            written_for=form.provider,
        )

    def _real_inputs(self, part: Excerpt) -> list[Feeds]:
        if part.form not in self._real:
            return []
        return list(map(part.as_declared, self._activations.of(part.form.finding.scope, list(part.free))))


def activations_of(
    runtime: Runtime, rewriter: Rewriter, forms: Collection[Form], source: Sampler | Sequence[Sample]
) -> Activations:
    wanted = [(form.finding.scope, name) for form in forms for name in free_inputs(rewriter, form)]
    has_unproved = any(form.trust == "measured" for form in forms)
    return Activations(runtime, Subject(rewriter.model, rewriter.main), wanted, source, varied=has_unproved)


def worst_difference(form: Form, expected: Feeds, actual: Feeds, precision: str) -> Difference:
    each = (difference(name, expected[name], actual[name], precision) for name in form.outputs)
    return max(each, key=lambda found: found.error)


@dataclass
class _ChainAndForm:
    """Runs a chain and a form of it on the same cases, on one provider at a time, and judges the results."""

    runtime: Runtime
    part: Excerpt
    cases: Sequence[Case]
    precision: str
    options: Options
    runs_default: bool

    def measure(self, provider: str) -> OnProvider:
        self.runtime.job.progress(f"Comparing outputs on {label(provider)}")
        before, after = self._sides_on(provider)
        # Extreme inputs test a kernel's own arithmetic, so they are left out where plain ops stand in for the kernel.
        is_elsewhere = bool(self.part.form.provider) and not has_kernels_of(provider, self.part.form.provider)
        try:
            with before.session() as session:
                tried, expected = _run(session, [case for case in self.cases if case.decides or not is_elsewhere])
        except RunError as error:
            return OnProvider(provider, unchecked=str(error))
        try:
            actual = after.outputs(case.feeds for case in tried)
        except RunError as error:
            return self._failed(provider, str(error))
        probes = tuple(map(self._probe, tried, expected, actual))
        agrees = any(each.is_real and each.difference.outcome in (Outcome.SAME, Outcome.BETTER) for each in probes)
        differs = any(each.is_real and each.difference.outcome == Outcome.DIFFERENT for each in probes)
        lacks_real = self.part.form.trust == "measured" and not agrees and not differs
        deciding = [each for each in zip(tried, expected, actual, strict=True) if each[0].decides]
        cases, expected, actual = map(list, zip(*deciding, strict=True))
        result = OnProvider(
            provider,
            lacks_real=lacks_real,
            lacks_given=self.part.form.needs_given_inputs and not (self.options.inputs is not None and agrees),
            is_stand_in=after.subject.lacks_kernels_on(provider),
            outputs=(probes[0].difference,),
            default=self._in_default_sessions(provider, cases, (expected, actual)) if self.runs_default else None,
            against_cpu=() if provider == CPU else self._against_cpu(cases, actual),
            probes=probes,
        )
        if not self.options.speed:
            return result
        sides = before.subject, after.subject
        return each_provider.with_speed(self.runtime, result, sides, self.cases[0].feeds, _TIMING_SECONDS)

    def _sides_on(self, provider: str) -> tuple[ModelRun, ModelRun]:
        return each_provider.exact_runs(self.runtime, provider, self.part.before, self.part.after)

    def _in_default_sessions(
        self, provider: str, cases: Sequence[Case], exact: tuple[Sequence[Feeds], Sequence[Feeds]]
    ) -> DefaultSession | None:
        precision = coarsest([self.precision, catalogue.provider(provider).default_precision])
        judge = partial(replace(self, precision=precision).judge, cases)
        return in_default_sessions(self._sides_on(provider), [case.feeds for case in cases], exact, judge)

    def _against_cpu(self, cases: Sequence[Case], actual: Sequence[Feeds]) -> tuple[Output, ...]:
        try:
            return self.judge(cases, self._sides_on(CPU)[1].outputs(case.feeds for case in cases), actual)
        except RunError:
            return ()

    def judge(self, cases: Sequence[Case], expected: Sequence[Feeds], actual: Sequence[Feeds]) -> tuple[Output, ...]:
        """Judge the results of all cases, and return the worst as the only output."""
        return (worst(map(self._judged, cases, expected, actual)),)

    def _judged(self, case: Case, expected: Feeds, actual: Feeds) -> Output:
        """Judge the results of one case. The reference in float64 is computed only if the two differ."""
        found = output_of(self._difference(expected, actual), case.name, self.precision, self.options)
        if found.error > found.tolerance:
            return self._probe(case, expected, actual).difference
        return replace(found, outcome=_of_alike(expected[found.name]))

    def _failed(self, provider: str, error: str) -> OnProvider:
        """The result for a form that does not run. A user's rule whose op the runtime lacks is unchecked, not wrong."""
        form = self.part.form
        if form.trust == "measured" and any(sign in error for sign in _NO_KERNEL):
            reason = f"{form.summary} cannot run on {label(provider)} here, so the rule is not checked"
            return OnProvider(provider, no_kernel=f"{reason} ({error})")
        return OnProvider(provider, failure=error)

    def _probe(self, case: Case, before: Feeds, after: Feeds) -> Probe:
        form, truth = self.part.form, self.part.truth(self.runtime, case.feeds) or before
        found = output_of(self._difference(before, after), case.name, self.precision, self.options)
        errors = self._difference(truth, before), self._difference(truth, after)
        if found.error <= found.tolerance:
            outcome = _of_alike(before[found.name])
        elif self._chain_confirms(truth, case.feeds, found.tolerance):
            is_strict = self.options.is_strict(self.precision)
            outcome = outcome_of_probe(found, errors[0].error, errors[1].error, is_strict=is_strict)
        else:
            outcome = Outcome.DIFFERENT
        found = replace(found, outcome=outcome, error_before=errors[0].error, error_after=errors[1].error)
        decides = case.decides or (case.may_refute and errors[0].error <= found.tolerance < found.error / FAR)
        x = case.feeds[self.part.data].astype(np.float64)
        offset = float(abs(x.mean()) / x.std()) if x.size and np.isfinite(x).all() and np.ptp(x) > 0 else None
        group_offset = form.largest_offset(case.feeds) if case.is_real and form.is_one_pass else None
        return Probe(case.name, offset, found, *errors, decides, case.mean, case.is_real, group_offset)

    def _difference(self, expected: Feeds, actual: Feeds) -> Difference:
        return worst_difference(self.part.form, expected, actual, self.precision)

    def _chain_confirms(self, truth: Feeds, feeds: Feeds, tolerance: float) -> bool:
        """Whether the chain itself, run in float64, agrees with the reference result.

        The form and its reference come from one proof. If that proof were wrong, the two would still agree.
        """
        exact = self.part.in_float64(self.runtime, feeds)
        return exact is not None and self._difference(truth, exact).error <= tolerance


def _run(original: Session, wanted: Sequence[Case]) -> tuple[list[Case], list[Feeds]]:
    """Run the original on each case, and return the cases that it takes and its outputs for them."""
    tried, results = list[Case](), list[Feeds]()
    for case in wanted:
        try:
            results.append(original.run(case.feeds))
            tried.append(case)
        except RunError:
            if not case.is_optional:
                raise
    return tried, results


def _of_alike(before: Array) -> Outcome:
    """The outcome for an output on which the chain and the form agree. `before` is the chain's result."""
    if not before.size:
        return Outcome.EMPTY
    return Outcome.SAME if np.isfinite(before).any() else Outcome.NOT_FINITE
