"""Run measurements on a snapshot, and keep their results."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import cast

from normviz.errors import NormvizError
from normviz.files.paths import PathLike
from normviz.graph.index import Scope
from normviz.graph.liveness import ScopedName
from normviz.graph.passes import Pass
from normviz.measure.checking.check import Checker
from normviz.measure.checking.expected import with_inputs_from
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.folds import compare_folded
from normviz.measure.comparing.form import FormMeter
from normviz.measure.comparing.mixes import compare_mix
from normviz.measure.comparing.ranking import drawbacks
from normviz.measure.float16.audit import audit
from normviz.measure.float16.record import AuditRecord, Break
from normviz.measure.locating.matches import Foldable, Offers
from normviz.measure.options import Inputs, Options, listed
from normviz.measure.running.runtime import Job, runtime
from normviz.measure.running.subject import Subject
from normviz.measure.statistics import Statistics, statistics
from normviz.measure.timing.profile import Profile, profile
from normviz.providers.catalogue import CPU
from normviz.review.check import Check
from normviz.review.comparison import Comparison
from normviz.review.conditions import Conditions, identity
from normviz.review.conversion import Conversion
from normviz.review.snapshot import Snapshot
from normviz.review.store import ResultStore, RunSetup, StoredResult
from normviz.rewrite.form import Form

ModelKey = tuple[Scope, str, int, tuple[Pass, ...], tuple[Form, ...]]


class Results:
    """Runs a review's measurements, and stores each result under the target, forms and conditions it depends on."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.forms: ResultStore[Comparison] = ResultStore()
        self.models: ResultStore[Comparison] = ResultStore()
        self.audits: ResultStore[AuditRecord] = ResultStore()
        self.checks: ResultStore[Check] = ResultStore()
        self.conversions: ResultStore[Conversion] = ResultStore()
        self.profiles: ResultStore[Profile] = ResultStore()
        self.tensors: ResultStore[Statistics] = ResultStore()
        self.latest_conditions: Conditions | None = None
        """The conditions of the last comparison."""

    def of_form(self, snapshot: Snapshot, form: Form | None) -> Comparison | None:
        stored = self.forms.find(form_key(snapshot, form), None)
        return stored.result if stored else None

    def broken_chains(self, snapshot: Snapshot, conditions: Conditions) -> dict[str, Break]:
        """By match id, where audits under these conditions have found an unfolded chain to break in float16.

        Audits that were made with other accepted folds count too, since folds elsewhere do not mend a chain.
        """
        found: dict[str, Break] = {}
        for stored in self.audits.under(conditions.of_one_model):
            main, target, _, _, forms = cast(ModelKey, stored.subject)
            if (main, target) == (snapshot.rewriter.main, snapshot.target.name):
                folded = {form.finding for form in forms}
                for each in stored.result.breaks:
                    if (choices := snapshot.plan.by_id.get(each.match_id or "")) and choices.finding not in folded:
                        found.setdefault(choices.id, each)
        return found

    def measure_model(self, snapshot: Snapshot, job: Job, options: Options) -> Comparison:
        snapshot.require_lowerable()
        conditions, options = Conditions.of(options), with_providers(snapshot, options)
        comparison = _whole_model(snapshot, _subject(snapshot), snapshot.accepted, job, options)
        self.models.put(
            StoredResult(comparison, model_key(snapshot), conditions, run_setup(snapshot, job.python, options))
        )
        for fold in comparison.folds:
            if fold.match and fold.verdict == "different":
                self.forms.put(
                    StoredResult(Comparison.of(fold), form_key(snapshot, snapshot.accepted[fold.match]), conditions)
                )
        self._changed(conditions)
        return comparison

    def measure_forms(
        self,
        snapshot: Snapshot,
        forms: Sequence[Form],
        job: Job,
        options: Options,
        *,
        real: bool,
        to_recommend: bool = False,
    ) -> dict[Form, Comparison]:
        """Compare each form with the nodes that it replaces, and store the results.

        A form that is not measured alone is compared as the whole model with just that form.

        With `real`, each form is also tried on the activations that reach its chain. The same happens if the user has
        chosen the inputs, or if the form's stored result was measured on such activations.

        `to_recommend` lets a stored failure on other inputs stand in place of a new result.
        """
        if not all(form.finding.is_local for form in forms):
            raise NormvizError(
                "A remedy for float16 cannot be measured alone. Accept it, and measure the whole model with "
                "review.measure_conversion(), or under Results."
            )
        comparisons = {
            form: self._measure_at_outputs(snapshot, form, job, options)
            for form in forms
            if not form.finding.is_measured_alone
        }
        if cut_out := [form for form in forms if form.finding.is_measured_alone]:
            comparisons |= self._measure_alone(snapshot, cut_out, job, options, real, to_recommend)
        return comparisons

    def _measure_at_outputs(self, snapshot: Snapshot, form: Form, job: Job, options: Options) -> Comparison:
        key, conditions = snapshot.plan.by_finding[form.finding].id, Conditions.of(options)
        found = _whole_model(snapshot, f"{key} taken alone", {key: form}, job, with_providers(snapshot, options))
        setup = run_setup(snapshot, job.python, options)
        self.forms.put(StoredResult(found, form_key(snapshot, form), conditions, setup))
        self._changed(conditions)
        return found

    def _measure_alone(
        self, snapshot: Snapshot, forms: Sequence[Form], job: Job, options: Options, real: bool, to_recommend: bool
    ) -> dict[Form, Comparison]:
        comparisons, conditions = {}, Conditions.of(options)
        is_chosen = options.is_chosen

        def needs_real(form: Form) -> bool:
            stored = self.forms.find(form_key(snapshot, form), conditions)
            return bool(stored and stored.is_real) or (
                to_recommend and (form.needs_real_activations or form.may_mend_overflow)
            )

        real_forms = [form for form in forms if real or is_chosen or needs_real(form)]
        with runtime(job) as worker:
            meter = FormMeter(worker, snapshot.rewriter, with_providers(snapshot, options), real_forms)
            for number, form in enumerate(forms, 1):
                if len(forms) > 1:
                    job.progress(f"Measuring form {number} of {len(forms)}")
                    worker.job = replace(job, progress=lambda step: None)
                found = meter.compare(f"{snapshot.plan.by_finding[form.finding].id} as {form.name}", form)
                found = Comparison.of(_with_warning(found, snapshot.target.warnings.get(form.op)))
                earlier = self.of_form(snapshot, form)
                if to_recommend and earlier and _stands_against(earlier, found):
                    comparisons[form] = _failure_on(earlier, found.completed[0].provider) or found
                else:
                    comparisons[form], key = found, form_key(snapshot, form)
                    self.forms.put(
                        StoredResult(
                            found, key, conditions, run_setup(snapshot, job.python, options), form in real_forms
                        )
                    )
                    self._changed(conditions)
        return comparisons

    def measure_audit(self, snapshot: Snapshot, job: Job, options: Options) -> AuditRecord:
        snapshot.require_lowerable()
        with runtime(job) as worker:
            record = audit(worker, _name(snapshot), snapshot.rewriter, snapshot.accepted, _offers(snapshot), options)
        self.audits.put(StoredResult(record, model_key(snapshot), Conditions.of(options).of_one_model))
        self._on_change()
        return record

    def measure_check(self, snapshot: Snapshot, expected: Inputs | None, job: Job, options: Options) -> Check:
        snapshot.require_lowerable()
        conditions, options = Conditions.of(options), with_providers(snapshot, options)
        key = check_key(snapshot, expected, job.python, options)
        options = with_inputs_from(expected, snapshot.rewriter.main, options)
        with runtime(job) as worker:
            checker = Checker(worker, snapshot.rewriter, snapshot.accepted, _offers(snapshot), options)
            found = Check(**vars(checker.check(_name(snapshot), expected)))
        self.checks.put(StoredResult(found, key, conditions))
        self._on_change()
        return found

    def failed_comparison(self, snapshot: Snapshot) -> tuple[Comparison, Conditions] | None:
        """A stored comparison, on any inputs, in which the model with these folds differed or did not run, or None."""
        of_folds = (self.forms.history(form_key(snapshot, form)) for form in snapshot.accepted.values())
        stored = [*self.models.history(model_key(snapshot)), *chain.from_iterable(of_folds)]
        return next(((each.result, each.conditions) for each in stored if each.result.verdict == "different"), None)

    def is_unmeasured_mix(self, snapshot: Snapshot) -> bool:
        """Whether the model takes changes of a second model, and has never passed a comparison with just these."""
        takes_changes = not all(form.finding.is_measured_alone for form in snapshot.accepted.values())
        return takes_changes and not any(each.result.passed for each in self.models.history(model_key(snapshot)))

    def measure_profile(self, snapshot: Snapshot, job: Job, options: Options) -> None:
        with runtime(job) as worker:
            found = profile(worker, _original(snapshot), with_providers(snapshot, options))
        self.profiles.put(
            StoredResult(found, profile_key(snapshot, job.python, options), Conditions.of(options).of_one_model)
        )
        self._on_change()

    def measure_tensor(self, snapshot: Snapshot, place: ScopedName, job: Job, options: Options) -> None:
        with runtime(job) as worker:
            found = statistics(worker, _original(snapshot), place, options)
        self.tensors.put(StoredResult(found, place, Conditions.of(options).of_one_model))
        self._on_change()

    def _changed(self, conditions: Conditions) -> None:
        self.latest_conditions = conditions
        self._on_change()


def form_key(snapshot: Snapshot, form: Form | None) -> Hashable:
    return snapshot.target.name, form


def model_key(snapshot: Snapshot) -> ModelKey:
    rewriter, forms = snapshot.rewriter, tuple(snapshot.accepted.values())
    return rewriter.main, snapshot.target.name, snapshot.plan.lowered_to, rewriter.final, forms


def check_key(snapshot: Snapshot, expected: Inputs | None, python: PathLike | None, options: Options) -> Hashable:
    return model_key(snapshot), tuple(map(identity, listed(expected))), run_setup(snapshot, python, options)


def profile_key(snapshot: Snapshot, python: PathLike | None, options: Options) -> Hashable:
    return snapshot.rewriter.main, run_setup(snapshot, python, options)


def run_setup(snapshot: Snapshot, python: PathLike | None, options: Options) -> RunSetup:
    return RunSetup(repr(with_providers(snapshot, options).wanted_providers), str(python or ""), options.speed)


def with_providers(snapshot: Snapshot, options: Options) -> Options:
    """The options with the target's own providers as the default, if the target is for one GPU provider.

    That provider then takes the place of whichever GPU provider the runtime offers.
    """
    is_for_gpu = snapshot.target.provider != "cpu"
    return replace(options, usual_providers=snapshot.target.verified_on) if is_for_gpu else options


def _whole_model(snapshot: Snapshot, subject: str, forms: Mapping[str, Form], job: Job, options: Options) -> Comparison:
    with runtime(job) as worker:
        if (changes := snapshot.plan.changes) is None or all(form.finding.is_measured_alone for form in forms.values()):
            return Comparison.of(compare_folded(worker, subject, snapshot.rewriter, forms, options))
        return Comparison.of(compare_mix(worker, subject, snapshot.rewriter, changes, forms, options))


def _offers(snapshot: Snapshot) -> Offers:
    return {
        key: Foldable(each.finding, [form for form in each.forms if form.is_proved and not snapshot.overlap(form)])
        for key, each in snapshot.plan.by_id.items()
        if each.finding.is_proved
    }


def _name(snapshot: Snapshot) -> str:
    return _subject(snapshot) if snapshot.accepted or snapshot.plan.precision.converts else snapshot.source.name


def _original(snapshot: Snapshot) -> Subject:
    return Subject(snapshot.source, snapshot.rewriter.main)


def _subject(snapshot: Snapshot) -> str:
    converted = ", converted" if snapshot.plan.precision.converts else ""
    return f"{snapshot.source.name} with {snapshot.count_of_accepted()}{converted}"


def _stands_against(stored: Evidence, new: Evidence) -> bool:
    """Whether a stored failure outranks a new result. Only a measurement on the same inputs takes a failure back."""

    def inputs_of(found: Evidence) -> object:
        run = found.completed[0]
        return found.fingerprint, found.inputs, any(probe.is_real for probe in run.probes)

    return stored.verdict == "different" and inputs_of(stored) != inputs_of(new)


def _failure_on(found: Comparison, provider: str) -> Comparison | None:
    runs = tuple(run for run in found.completed if run.provider == provider and run.verdict() == "different")
    return replace(found, runs=runs) if runs else None


def _with_warning(found: Evidence, warning: str | None) -> Evidence:
    """The evidence with the target's warning about an op added as a note, if it may explain a bad result on the CPU."""
    if warning and any(run.provider == CPU and drawbacks(run, found.tolerance) for run in found.completed):
        return replace(found, notes=(*found.notes, warning))
    return found
