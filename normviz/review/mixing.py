"""A review's choice among the changes of a second model: rank them, recommend a mix, and take another."""

from collections.abc import Collection
from dataclasses import replace

from markupsafe import Markup

from normviz.align import Changes
from normviz.errors import NormvizError, OutputsDifferError
from normviz.families.changes.exclusion import nodes_to_exclude
from normviz.families.changes.finding import INTERFACE, NO_EFFECT, ChangedRegion
from normviz.families.changes.form import Theirs
from normviz.measure.comparing.best_mix import FoundMix, SearchSpace, find_mix
from normviz.measure.mixing.ranking import Ranking
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job, runtime
from normviz.render import mix
from normviz.render.diff import DiffView
from normviz.render.markup import join, tag
from normviz.render.numbers import short
from normviz.render.verdicts import verdict
from normviz.review.comparison import Comparison
from normviz.review.conditions import Conditions
from normviz.review.diff import Diff
from normviz.review.history import History
from normviz.review.mix import Mix
from normviz.review.plan import Choices
from normviz.review.recommendation import Recommendation
from normviz.review.results import Results, model_key, run_setup
from normviz.review.snapshot import Snapshot
from normviz.review.store import ResultStore, StoredResult
from normviz.review.transaction import Transaction
from normviz.rewrite.form import Form


class Mixing:
    """Measures and decides the changes of one review. `diff` is that of its two models, if one is at hand already."""

    def __init__(self, history: History, results: Results, diff: Diff | None = None) -> None:
        self._history, self._results, self._diff = history, results, diff
        self.mixes: ResultStore[Mix] = ResultStore()
        self._mixed: Changes | None = None

    @property
    def last_options(self) -> Options:
        """The options with which the changes were last ranked or chosen."""
        return self._diff.options if self._diff else Options()

    def continued(self, options: Options) -> Options:
        """These options, with the inputs on which the changes were last measured unless they have their own."""
        if options.is_chosen:
            return options
        last = self.last_options
        return replace(options, inputs=last.inputs, dims=last.dims, values=last.values)

    def diff(self, snapshot: Snapshot) -> Diff | None:
        if (changes := snapshot.plan.changes) is None:
            return None
        if self._diff is None or self._diff.changes is not changes:
            self._diff = Diff(changes)
        return self._diff

    def ranking(self, snapshot: Snapshot, conditions: Conditions) -> Ranking | None:
        """The own errors of the changes, if they have been measured on these inputs."""
        stored = diff.stored_on(conditions) if (diff := self.diff(snapshot)) else None
        return stored.result.divergence.ranking if stored and stored.result.divergence else None

    def undecided(self, snapshot: Snapshot) -> list[Choices]:
        """The changes that `recommend` would decide on."""
        return list(_undecided(snapshot, snapshot.plan.by_id).values())

    def result(self, snapshot: Snapshot) -> Mix | None:
        """The recommended mix, if it is the model that this snapshot would save."""
        stored = self.mixes.find(model_key(snapshot), None)
        return stored.result if stored else None

    def nodes_to_exclude(self, snapshot: Snapshot) -> list[str]:
        left = (each.finding for each in regions_of(snapshot).values() if each.id not in snapshot.accepted)
        return nodes_to_exclude(each for each in left if isinstance(each, ChangedRegion))

    def figures(self, snapshot: Snapshot, conditions: Conditions | None = None) -> dict[str, str]:
        """By match id, the own error of each change in words: on these inputs, or else as it was last measured."""
        view = self._view(snapshot, conditions)
        return {each.id: view.figure(place)[0] for place, each in regions_of(snapshot).items()} if view else {}

    def html(self, snapshot: Snapshot, conditions: Conditions | None) -> Markup | None:
        """The mixes and the ranking that were found under these conditions, and the list for the quantizer."""
        if (view := self._view(snapshot, conditions)) is None:
            return None
        regions, parts = regions_of(snapshot), []
        if any(each.id in snapshot.accepted for each in regions.values()):
            compared = self._results.models.find(model_key(snapshot), conditions)
            parts += mix.accepted(snapshot.count_of_accepted(), compared.result if compared else None)
        if (stored := self._newest_mix(snapshot)) and conditions in (None, stored.conditions):
            found = stored.result
            parts.append(tag("h4", "Mixes", tag("span", f" · on {stored.conditions}")))
            parts.append(mix.tradeoffs(found.tradeoffs, found.comparison.tolerance, found.taken))
        names = [tag("span", regions[place].id, data_match="") for place in sorted(regions)]
        parts += [tag("h4", f"{view.names[1]} as a whole", tag("span", f" · {view.headline}")), view.summary(names)]
        if view.found.regions and not view.evidence:
            parts.append(tag("p", f"The changes have not been ranked{f' on {conditions}' if conditions else ''}."))
        return join([*parts, mix.exclusions(self.nodes_to_exclude(snapshot))])

    def rank(self, snapshot: Snapshot, job: Job, options: Options) -> Ranking:
        """Compare the two models, and measure each change alone."""
        if (diff := self.diff(snapshot)) is None:
            raise NormvizError("No second model is open. Give changes=, or choose a file under “Results”, “Changes”.")
        comparison = diff.measure_with(job, options)
        self._history.notify()
        if comparison.divergence is None:
            raise NormvizError(f"The changes could not be ranked. {' '.join(comparison.notes[-1:])}")
        return comparison.divergence.ranking

    def recommend(self, snapshot: Snapshot, ids: Collection[str], job: Job, options: Options) -> list[Choices]:
        """Accept as many of these changes as stay within the tolerance, and return those.

        It decides anew on the changes that it has accepted before, and leaves the user's own decisions alone.
        """
        if (changes := snapshot.plan.changes) is None or not (undecided := _undecided(snapshot, ids)):
            _require_some_fit(snapshot)
            return []
        if (options.tolerance or 0) >= 1:
            raise NormvizError(f"A tolerance of {options.tolerance:g} would pass outputs of zeros. For 5%, give 0.05.")
        conditions, regions = Conditions.of(options), regions_of(snapshot)
        ranking = self.ranking(snapshot, conditions) or self.rank(snapshot, job, options)

        def forms_with(places: Collection[int]) -> Collection[Form]:
            return _taking(Transaction(snapshot), undecided, places).accepted.values()

        fixed = [place for place, each in regions.items() if each.id in snapshot.accepted and place not in undecided]
        with runtime(job) as worker:
            choice = SearchSpace(fixed, list(undecided), forms_with)
            found = find_mix(worker, snapshot.rewriter, changes, choice, ranking, options)
        _require_passed(found)
        self._store(_taking(Transaction(snapshot), undecided, found.taken), found, undecided, job, options)
        with self._history.transaction() as transaction:
            if transaction.snapshot.plan is not snapshot.plan or model_key(transaction.snapshot) != model_key(snapshot):
                raise NormvizError("The decisions changed while the mix was measured, so nothing was accepted.")
            still_open = _undecided(transaction.snapshot, [each.id for each in undecided.values()])
            _taking(transaction, still_open, found.taken)
            for place, choices in still_open.items():
                transaction.recommend(choices, _recommendation(place, found, ranking, conditions))
        return transaction.accepted

    def take_first(self, count: int) -> None:
        """Take so many changes in the order of the last recommended mix, in the place of that. Other decisions stay."""
        with self._history.transaction() as transaction:
            if (stored := self._newest_mix(transaction.snapshot)) is None:
                return
            order = stored.result.order
            undecided = _undecided(transaction.snapshot, order)
            taken = {place for place, each in undecided.items() if each.id in order[:count]}
            _taking(transaction, undecided, taken)
            for place, choices in undecided.items():
                reason = f"It is {'' if place in taken else 'not '}among the {count:,} changes that you have taken."
                form = Theirs.name if place in taken else None
                transaction.recommend(choices, Recommendation.because(reason, form, stored.conditions))

    def _newest_mix(self, snapshot: Snapshot) -> StoredResult[Mix] | None:
        """The last mix that was recommended, unless it was one with another second model."""
        return self.mixes.newest if self._mixed is snapshot.plan.changes else None

    def _view(self, snapshot: Snapshot, conditions: Conditions | None) -> DiffView | None:
        if (diff := self.diff(snapshot)) is None:
            return None
        stored = diff.results.find(None, conditions) or (diff.stored_on(conditions) if conditions else None)
        return replace(diff.view, evidence=stored.result if stored else None)

    def _store(
        self, snapshot: Snapshot, found: FoundMix, matches: dict[int, Choices], job: Job, options: Options
    ) -> None:
        comparison, key, conditions = Comparison.of(found.evidence), model_key(snapshot), Conditions.of(options)
        order = tuple(matches[place].id for place in found.order)
        mixed = Mix(comparison, len(found.taken), order, found.points, found.size_before)
        self.mixes.put(StoredResult(mixed, key, conditions))
        self._mixed = snapshot.plan.changes
        self._results.models.put(StoredResult(comparison, key, conditions, run_setup(snapshot, job.python, options)))
        self._results.latest_conditions = conditions
        if diff := self.diff(snapshot):
            diff.options = options


def regions_of(snapshot: Snapshot) -> dict[int, Choices]:
    """The matches of the second model's changes, by their indices in the diff."""
    matches = snapshot.plan.by_id.values()
    return {each.finding.place: each for each in matches if isinstance(each.finding, ChangedRegion)}


def _undecided(snapshot: Snapshot, ids: Collection[str]) -> dict[int, Choices]:
    """Those of these changes that are open, or that were accepted by a recommendation."""

    def is_undecided(choices: Choices) -> bool:
        made, status = snapshot.recommendations.get(choices.id), snapshot.status(choices)
        return status == "open" or (status == "accepted" and made is not None and made.form is not None)

    return {place: each for place, each in regions_of(snapshot).items() if each.id in ids and is_undecided(each)}


def _taking(transaction: Transaction, matches: dict[int, Choices], taken: Collection[int]) -> Snapshot:
    transaction.reopen(each for place, each in matches.items() if place not in taken)
    transaction.accept(each for place, each in matches.items() if place in taken)
    return transaction.snapshot


def _require_some_fit(snapshot: Snapshot) -> None:
    """Raise if every change is refused for the models' inputs or outputs, as those of two unrelated models are."""
    of_all = (each.refusal for each in regions_of(snapshot).values())
    refusals = [each for each in of_all if each is None or each.code != NO_EFFECT]
    if refusals and all(each and each.code == INTERFACE for each in refusals):
        raise NormvizError(f"None of the second model's changes can be taken. {refusals[0]}")


def _require_passed(found: FoundMix) -> None:
    if not found.evidence.passed:
        raise OutputsDifferError(
            "Even without the open changes the model does not pass, so nothing was accepted. "
            f"{verdict(found.evidence).text}. Reopen what you have accepted, or give a larger tolerance."
        )


def _recommendation(place: int, found: FoundMix, ranking: Ranking, conditions: Conditions) -> Recommendation:
    tolerance, own = short(found.evidence.tolerance), ranking.own_errors.get(place)
    alone = "" if own is None else f"Its own error is Δ {short(own)}. "
    if place in found.taken:
        reason = f"{alone}It is part of a mix that stays within {tolerance}."
        return Recommendation.because(reason, Theirs.name, conditions)
    if failure := ranking.failures.get(place):
        return Recommendation.because(f"The model does not load with it: {failure}.", None, conditions)
    if objection := found.objections.get(place):
        reason = f"{alone}But a mix with it does not pass. {verdict(objection).text}."
        return Recommendation.because(reason, None, conditions)
    return Recommendation.because(
        f"{alone}With it, the mix would exceed the tolerance of {tolerance}.", None, conditions
    )
