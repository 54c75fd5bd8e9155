"""The public `Review`, through which every front end decides on matches, measures and saves."""

import difflib
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx

from normviz.errors import NormvizError
from normviz.families.registry import FAMILIES
from normviz.files.paths import PathLike, user_path
from normviz.files.save import require_writable
from normviz.measure.locating.locator import Origin
from normviz.measure.options import Dims, Inputs, Options, listed
from normviz.measure.running.runtime import DEFAULT_TIMEOUT, Job
from normviz.printable import printable
from normviz.render import words
from normviz.render.markup import styled
from normviz.review import export, notices
from normviz.review.audit import Audit
from normviz.review.check import Check
from normviz.review.comparison import Comparison, FormComparison
from normviz.review.conditions import Conditions
from normviz.review.confirmation import confirm
from normviz.review.conversion import Conversion
from normviz.review.converting import Converting
from normviz.review.decisions import Decision, read_decisions
from normviz.review.diff import Diff
from normviz.review.extract import extract
from normviz.review.history import History
from normviz.review.match import Match, name_of
from normviz.review.mix import Mix
from normviz.review.mixing import Mixing, regions_of
from normviz.review.overview import Overview, overview_of
from normviz.review.plan import Choices, Plan
from normviz.review.progress import shown
from normviz.review.results import Results
from normviz.review.snapshot import Snapshot
from normviz.rewrite.family import Family
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.targets import target_named


class Review:
    """The matches of one model and the user's decisions on them. Get one from `normviz.load`.

    Each call that changes decisions is one step for `undo`, and may come from any thread. The model itself is
    never changed.
    """

    def __init__(self, plan: Plan, diff: Diff | None = None) -> None:
        self._history = History(Snapshot(plan))
        self._matches: dict[Finding, Match] = {}
        self.results = Results(self._history.notify)
        self.converting = Converting(self._history, self.results)
        self.mixing = Mixing(self._history, self.results, diff)

    @property
    def matches(self) -> list[Match]:
        """All the matches in graph order, including look-alikes that do not fold."""
        snapshot = self.snapshot()
        return [self._match(snapshot, finding) for finding in snapshot.plan.by_finding]

    @property
    def target(self) -> str:
        """The name of the target that the model is folded for.

        Setting it keeps the decisions. A match that was accepted without naming a form takes the new target's first
        choice.
        """
        return self.snapshot().target.name

    @target.setter
    def target(self, target: str) -> None:
        if sentences := self.retarget(target):
            warnings.warn(printable(words.first_few(sentences)), stacklevel=2)

    @property
    def precision(self) -> str:
        """The type that the model is converted to, or "original". Setting it keeps the decisions."""
        return self.snapshot().plan.precision.name

    @precision.setter
    def precision(self, name: str) -> None:
        plan = self._history.catch_up().plan
        self.adopt(plan.with_precision(plan.precision.named(name)))

    @property
    def conversion(self) -> Conversion | None:
        """The newest measurement of the float16 model with the present decisions, or None if there is none."""
        return self.converting.result(self.snapshot())

    @property
    def diff(self) -> Diff | None:
        """The diff against the model that was given as `changes`, with its ranking once that is measured."""
        return self.mixing.diff(self.snapshot())

    @property
    def mix(self) -> Mix | None:
        """What `recommend` has found among the changes, for as long as the decisions are those that it made."""
        return self.mixing.result(self.snapshot())

    @property
    def nodes_to_exclude(self) -> list[str]:
        """The nodes of the quantized changes that are not accepted, for that argument of ONNX Runtime's quantizers."""
        return self.mixing.nodes_to_exclude(self.snapshot())

    def __getitem__(self, match: str | Match) -> Match:
        """The match with this id."""
        snapshot = self.snapshot()
        return self._match(snapshot, _find(snapshot, match).finding)

    def __iter__(self) -> Iterator[Match]:
        return iter(self.matches)

    def __contains__(self, match: object) -> bool:
        key = match.id if isinstance(match, Match) else match
        return isinstance(key, str) and key in self.snapshot().plan.by_id

    def accept(self, *matches: str | Match, form: str | Form | None = None) -> None:
        """Accept these matches, each in its `Match.form` unless `form` names another."""
        with self._history.transaction() as transaction:
            transaction.accept(_find_all(transaction.snapshot, matches), None if form is None else name_of(form))

    def reject(self, *matches: str | Match) -> None:
        with self._history.transaction() as transaction:
            transaction.reject(_find_all(transaction.snapshot, matches))

    def reopen(self, *matches: str | Match) -> None:
        with self._history.transaction() as transaction:
            transaction.reopen(_find_all(transaction.snapshot, matches))

    def accept_all(self) -> None:
        """Accept every exact fold that is still open."""
        with self._history.transaction() as transaction:
            transaction.accept_open(transaction.snapshot.plan.by_id.values())

    def undo(self) -> bool:
        """Take back the last change of decisions. Returns False if there was none."""
        return self._history.undo()

    def compare(
        self,
        match: str | Match | None = None,
        *,
        form: str | Form | None = None,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        providers: str | Sequence[str] | None = None,
        python: PathLike | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        speed: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> Comparison:
        """Measure outputs and times: of the whole model with the accepted folds, or of one match in one form."""
        job, options = Job(python, timeout, progress), Options(inputs, providers, tolerance, seed, speed, dims)
        snapshot = self._history.catch_up()
        if match is None:
            if form is not None:
                raise NormvizError("form= is for one match. The whole model is measured in its accepted forms.")
            return self.results.measure_model(snapshot, job, options)
        frozen = Match(snapshot, _find(snapshot, match).finding)
        if (chosen := frozen.form_named(form)) is None:
            raise _nothing_to_compare(frozen)
        return self.results.measure_forms(snapshot, [chosen], job, options, real=True)[chosen]

    def compare_forms(
        self,
        match: str | Match,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        providers: str | Sequence[str] | None = None,
        python: PathLike | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        speed: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> FormComparison:
        """Compare each form of a match with its original chain, on each provider."""
        job, options = Job(python, timeout, progress), Options(inputs, providers, tolerance, seed, speed, dims)
        snapshot = self.snapshot()
        frozen = Match(snapshot, _find(snapshot, match).finding)
        if not frozen.forms:
            raise _nothing_to_compare(frozen)
        return FormComparison(frozen.id, self.results.measure_forms(snapshot, frozen.forms, job, options, real=True))

    def recommend(
        self,
        provider: str | None = None,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        python: PathLike | None = None,
        tolerance: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] | None = None,
    ) -> list[Match]:
        """Measure the forms of each undecided match, and accept the best unless the chain is better.

        It takes no approximate form, and a rule's form only if that agrees with the chain on the activations that reach
        it. The default provider is the CPU, or CUDA for the target "ort-cuda". Returns the matches that it accepted.
        `Match.recommendation` says why, for the other matches too.

        With a `precision`, it instead finds the places that would break, lists them as matches, and accepts the
        cheapest safe remedy for each. `conversion` then has the result.

        With `changes`, it instead accepts as many of those as stay within the tolerance, preferring the ones that save
        the most, and confirms them on the whole model. `mix` then has the result. Without inputs, it keeps to those on
        which the changes were last measured.
        """
        snapshot = self._history.catch_up()
        if snapshot.plan.precision.converts:
            with shown(progress) as show:
                job, options = Job(python, timeout, show), Options(inputs, provider, tolerance, dims=dims)
                accepted = self.converting.repair(snapshot, job, options, folds_norms=True)
            return [self[choices.id] for choices in accepted]
        options = Options(inputs, snapshot.target.provider if provider is None else provider, tolerance, dims=dims)
        if snapshot.plan.changes:
            with shown(progress) as show:
                job, options = Job(python, timeout, show), self.mixing.continued(options)
                accepted = self.mixing.recommend(snapshot, snapshot.plan.by_id, job, options)
            return [self[choices.id] for choices in accepted]
        job = Job(python, timeout) if progress is None else Job(python, timeout, progress)
        return self.recommend_among(snapshot, snapshot.plan.by_id, job, options)

    def rank(
        self,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        python: PathLike | None = None,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] | None = None,
    ) -> list[Match]:
        """Measure what each of the second model's changes does alone, and return them with the most harmful first.

        Nothing is decided. `diff` then has the figures.
        """
        snapshot = self._history.catch_up()
        with shown(progress) as show:
            ranking = self.mixing.rank(snapshot, Job(python, timeout, show), Options(inputs, seed=seed, dims=dims))
        regions = regions_of(snapshot)
        return [self[regions[place].id] for place in ranking.worst_first]

    def measure_conversion(
        self,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        providers: str | Sequence[str] | None = None,
        python: PathLike | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] | None = None,
    ) -> Conversion:
        """Measure the float16 model with the accepted remedies against the original. Nothing is decided."""
        with shown(progress) as show:
            job, options = Job(python, timeout, show), Options(inputs, providers, tolerance, seed, dims=dims)
            return self.converting.measure(self._history.catch_up(), job, options)

    def audit(
        self,
        inputs: Inputs | None = None,
        *,
        dims: Dims | None = None,
        python: PathLike | None = None,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> Audit:
        """Find what breaks in float16, in the model with the accepted folds, and the forms that fix it.

        A float32 model is run as if it had been converted. No GPU is needed, and nothing is decided.
        """
        return self.audit_with(Job(python, timeout, progress), Options(inputs, seed=seed, dims=dims))

    def check(
        self,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        expected: Inputs | None = None,
        providers: str | Sequence[str] | None = None,
        python: PathLike | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> Check:
        """Run the checks of `normviz.check` on the model with the accepted folds."""
        options = Options(inputs, providers, tolerance, seed, dims=dims, drift=False)
        return self.results.measure_check(self._history.catch_up(), expected, Job(python, timeout, progress), options)

    def extract(
        self,
        what: str | Match | Check | Origin,
        folder: PathLike,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        python: PathLike | None = None,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> Path:
        """Write a match, a module, a node or the origin of a check as `model.onnx`, beside `test_data_set_0`.

        An origin is saved with the tensors on which it was found. For the others, the tensors come from running the
        model, as it was exported, on the inputs.
        """
        return extract(
            self.snapshot(), what, folder, Job(python, timeout, progress), Options(inputs, seed=seed, dims=dims)
        )

    def overview(self) -> Overview:
        """The inputs, outputs, ops and weights of the model as it was exported, and every norm, native ones too."""
        return overview_of(self.snapshot().plan)

    def model(self) -> onnx.ModelProto:
        """The model with the accepted folds and all its weights in memory. `save` needs far less memory.

        A float16 model is returned on the same condition on which it is saved.
        """
        self.converting.require_passed(snapshot := self._history.catch_up())
        return snapshot.model()

    def save(self, path: PathLike) -> Path:
        """Write the model with the accepted folds. External weights go to `<path>.data`.

        A float16 model is measured first if it has not been, and is written only if it is within the tolerance.
        """
        snapshot = self._history.catch_up()
        require_writable(path, snapshot.source, snapshot.kept)
        self.converting.require_passed(snapshot)
        written = snapshot.save(path)
        for sentence in (*notices.of_result(snapshot), *notices.of_failed(self.results.failed_comparison(snapshot))):
            warnings.warn(printable(sentence), stacklevel=2)
        return written

    def save_decisions(self, path: PathLike) -> Path:
        return self._history.catch_up().save_decisions(path)

    def load_decisions(self, path: PathLike) -> list[str]:
        """Replace the decisions with those of a file. Returns a sentence for each that does not apply here."""
        stored = read_decisions(path)
        with self._history.transaction() as transaction:
            plan = transaction.snapshot.plan
            transaction.replace_decisions(())
            transaction.retarget(plan.with_precision(stored.precision.named(plan.precision.name)))
            transaction.replace_decisions(stored.entries)
            transaction.seal(stored.seal)
            transaction.keep(user_path(path))
        return [*stored.remarks, *dict.fromkeys(transaction.snapshot.leftovers().values()), *transaction.notes]

    def code(self) -> str:
        """The source of a Python script that loads the model, repeats the decisions and saves the result."""
        return export.script(self._history.catch_up(), self.converting.options)

    def report(self, path: PathLike) -> Path:
        """Write one offline HTML page with the pictures, the decisions and what has been measured."""
        return export.save_report(self._history.catch_up(), self.results, self.mixing, path)

    def __repr__(self) -> str:
        snapshot = self.snapshot()
        return f"<Review of {snapshot.source.name!r}: {' · '.join(snapshot.tally())}>"

    def _repr_html_(self) -> str:
        return styled(export.table_of(self.snapshot(), self.mixing))

    # The members below, `results`, `converting` and `mixing` serve the front ends, and are not public.

    def snapshot(self) -> Snapshot:
        return self._history.snapshot

    @property
    def can_undo(self) -> bool:
        return self._history.can_undo

    @property
    def can_redo(self) -> bool:
        return self._history.can_redo

    def redo(self) -> bool:
        return self._history.redo()

    def observe(self, observer: Callable[[], object]) -> Callable[[], None]:
        """Have a function called after each change or new result, on the thread that made it.

        Returns a function that stops the calls.
        """
        self._history.observers.append(observer)
        return lambda: self._history.observers.remove(observer)

    def follow(self, source: Callable[[], object]) -> Callable[[], None]:
        """Have a function called before each change and each save, so that it can take in decisions made elsewhere.

        Returns a function that stops the calls.
        """
        self._history.sources.append(source)
        return lambda: self._history.sources.remove(source)

    def keep(self, source: PathLike | Inputs | None) -> None:
        """Protect the files that `source` names, if any, from being overwritten by a model or a report."""
        for each in listed(source):
            if isinstance(each, str | os.PathLike):
                with self._history.transaction() as transaction:
                    transaction.keep(user_path(each))

    def retarget(self, name: str) -> list[str]:
        plan = self._history.catch_up().plan
        return self.adopt(plan.with_settings(target_named(name), plan.max_opset, plan.rewriter.shapes))

    def adopt(self, plan: Plan) -> list[str]:
        """Switch to a plan with other settings, keeping the decisions, and return warnings for the user.

        Among them is a sentence for each accepted match that the plan could fold, but not in the form decided on.
        """
        if plan is self.snapshot().plan:
            return []
        with self._history.transaction() as transaction:
            transaction.retarget(plan)
        leftovers = transaction.snapshot.leftovers()
        known = {key: plan.by_id[key] for key in leftovers if key in plan.by_id}
        lost = (leftovers[key] for key, each in known.items() if each.forms and not each.is_at_its_best)
        return [*notices.of_settings(plan), *lost, *transaction.notes]

    def take_in(self, by_id: Mapping[str, Decision | None], plan: Plan | None = None, seal: str = "") -> list[str]:
        """Apply decisions and settings that were made elsewhere. `undo` does not take them back.

        Returns a sentence for each accepted match that had to be reopened, since its form overlaps another.
        """
        with self._history.transaction(is_undoable=False) as transaction:
            if plan and plan is not transaction.snapshot.plan:
                transaction.retarget(plan)
            transaction.take_in(by_id)
            transaction.seal(seal or transaction.snapshot.seal)
        return transaction.notes

    def accept_forms(self, by_id: Mapping[str, Form]) -> None:
        """Accept each match in the form that is given for its id, as one step for `undo`."""
        with self._history.transaction() as transaction:
            for key, form in by_id.items():
                transaction.accept([_find(transaction.snapshot, key)], form.name)

    def accept_open(self, matches: Iterable[str | Match]) -> None:
        """Accept those of these matches that are open and have an exact fold."""
        with self._history.transaction() as transaction:
            transaction.accept_open(_find_all(transaction.snapshot, matches))

    def audit_with(self, job: Job, options: Options) -> Audit:
        snapshot = self._history.catch_up()
        record = self.results.measure_audit(snapshot, job, options)
        return Audit.of(record, lambda key: self._match(snapshot, snapshot.plan.by_id[key].finding))

    def recommend_among(self, snapshot: Snapshot, ids: Collection[str], job: Job, options: Options) -> list[Match]:
        """Do what `recommend` does, for the matches with these ids.

        Nothing is accepted if the review's settings differ from the snapshot's by the time that all is measured.
        """
        wanted = snapshot.recommendable(ids)
        forms = [form for each in wanted.values() for form in each]
        found = self.results.measure_forms(snapshot, forms, job, options, real=False, to_recommend=True)
        measured = {choices: {form: found[form] for form in each} for choices, each in wanted.items()}
        confirmation = confirm(snapshot, measured, job, options) if snapshot.target.judges_whole_model else None
        with self._history.transaction() as transaction:
            transaction.accept_best(snapshot.plan, measured, Conditions.of(options), confirmation)
        return [self._match(snapshot, choices.finding) for choices in transaction.accepted]

    def _match(self, snapshot: Snapshot, finding: Finding) -> Match:
        return self._matches.get(finding) or self._matches.setdefault(finding, Match(snapshot, finding, self.snapshot))


def _find(snapshot: Snapshot, match: str | Match) -> Choices:
    key, known = match.id if isinstance(match, Match) else match, snapshot.plan.by_id
    if not isinstance(key, str):
        hint = "Unpack a list, as in accept(*ids)." if isinstance(key, list | tuple | set) else "See review.matches."
        raise NormvizError(f"Expected a match or its id, not {type(key).__name__}. {hint}")
    if key not in known:
        near = difflib.get_close_matches(key, known, 1)
        hint = f"Did you mean '{near[0]}'?" if near else "'normviz scan' and review.matches list the ids and kinds."
        if family := _unchosen_family_of(key, snapshot):
            hint = f"It would be of the family '{family.name}', which was not chosen (families=, or --families)."
        raise NormvizError(f"There is no match {key!r}. {hint}")
    return known[key]


def _unchosen_family_of(name: str, snapshot: Snapshot) -> Family | None:
    """The family that an id or a kind belongs to, if that is not among those of the review."""
    for family in (each for each in FAMILIES.values() if each not in snapshot.rewriter.families):
        if name in (*family.kinds, *map(words.short_name, family.kinds)) or family.owns_id(name):
            return family
    return None


def _find_all(snapshot: Snapshot, matches: Iterable[str | Match]) -> list[Choices]:
    return [_find(snapshot, match) for match in matches]


def _nothing_to_compare(match: Match) -> NormvizError:
    return NormvizError(f"'{match.id}' does not fold, so there is nothing to compare. {match.reason}")
