"""A review's conversion to float16: find and accept the remedies, measure the result, and guard the save."""

from collections.abc import Mapping
from dataclasses import replace

from normviz.errors import NormvizError, OutputsDifferError
from normviz.families.float16.finding import Fragile
from normviz.families.float16.remedies import remedies_among
from normviz.graph.passes import Built
from normviz.measure.converting.fragile import has_further_statistics, is_square
from normviz.measure.converting.place import FLOAT32, Place, Problem
from normviz.measure.converting.record import ConversionRecord
from normviz.measure.converting.repair import Decided, repair
from normviz.measure.converting.verifier import Verifier
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job, Runtime, runtime
from normviz.render.conversion import verdict
from normviz.review.conditions import Conditions
from normviz.review.conversion import Conversion
from normviz.review.history import History
from normviz.review.plan import Choices, Plan
from normviz.review.recommendation import Recommendation
from normviz.review.results import Results, model_key, with_providers
from normviz.review.snapshot import Snapshot
from normviz.review.store import StoredResult
from normviz.review.transaction import Transaction
from normviz.rewrite.finding import Finding

_AS_ONE_OP = "Its squares could leave float16's range. The form '{}' is one op, which takes its statistics in float32."
_OUTDATED = "The folds have changed since the last search, and a norm would now square its input in float16."
_TO_SEARCH = "Call review.recommend() first, or press Recommend."
_CHEAPEST = "The form '{}' is the cheapest remedy that is safe here."


class Converting:
    """Converts the model of one review, and remembers on which inputs it last did so."""

    def __init__(self, history: History, results: Results) -> None:
        self._history, self._results = history, results
        self.options = Options()
        """The inputs and the tolerance of the last measurement."""
        self._job = Job()

    def result(self, snapshot: Snapshot) -> Conversion | None:
        """The newest measurement of the model that this snapshot would save, on any inputs."""
        stored = self._results.conversions.find(model_key(snapshot), None)
        return stored.result if stored else None

    def repair(self, snapshot: Snapshot, job: Job, options: Options, *, folds_norms: bool) -> list[Choices]:
        """Find the places that would break, list them as matches, and accept a remedy for each that needs one.

        With `folds_norms`, each open norm that squares its input is first accepted as one op, if it can be. Returns the
        matches that were accepted. Nothing changes if the review's settings have changed meanwhile.
        """
        trial = Transaction(snapshot)
        norms = [each for each in snapshot.plan.by_id.values() if folds_norms and _needs_folding(snapshot, each)]
        trial.accept_open(norms)
        job.progress("Applying the accepted folds")
        with runtime(job) as worker:
            found = repair(_verifier(worker, trial.snapshot, _folded(trial.snapshot), options), _decided(snapshot))
        plan = snapshot.plan.with_precision(replace(snapshot.plan.precision, places=tuple(found.remedies)))
        _take(trial, plan, found.remedies, _decided(snapshot), Conditions.of(options))
        seal = self._store(trial.snapshot, found.record, job, options)
        with self._history.transaction() as transaction:
            if transaction.snapshot.plan is snapshot.plan:
                then, now = _decided(snapshot), _decided(transaction.snapshot)
                meanwhile = {key: name for key, name in now.items() if then.get(key, "") != name}
                remedies = {place: meanwhile.get(place.key, name) for place, name in found.remedies.items()}
                transaction.accept_open(norms)
                _take(transaction, plan, remedies, now, Conditions.of(options))
                transaction.seal(seal)
        return transaction.accepted

    def measure(self, snapshot: Snapshot, job: Job, options: Options) -> Conversion:
        """Measure the float16 model with the snapshot's decisions, as they are."""
        require_searched(snapshot)
        if _is_outdated(snapshot, folded := _folded(snapshot)):
            raise NormvizError(f"{_OUTDATED} {_TO_SEARCH}")
        remedies = remedies_among(snapshot.remedies.values())
        with runtime(job) as worker:
            record = _verifier(worker, snapshot, folded, options).record(remedies)
        earlier = self._results.conversions.newest
        if earlier and earlier.conditions.of_one_model == Conditions.of(options).of_one_model and _regions(snapshot):
            record = replace(record, tradeoffs=earlier.result.tradeoffs)
        seal = self._store(snapshot, record, job, options)
        with self._history.transaction() as transaction:
            transaction.seal(seal)
        return Conversion(**vars(record))

    def complete(self, job: Job, options: Options, *, is_asked: bool) -> Conversion | None:
        """Do what a command must before it saves: repair the model, or measure the remedies that it has already.

        Remedies that have passed on this very model are not measured again, unless the user `is_asked` for that.
        """
        snapshot = self._history.catch_up()
        if snapshot.plan.precision.converts and (is_asked or not snapshot.has_passed):
            if snapshot.plan.precision.places is None or _is_outdated(snapshot, _folded(snapshot)):
                self.repair(snapshot, job, options, folds_norms=False)
            else:
                self.measure(snapshot, job, options)
        return self.result(self._history.snapshot)

    def require_passed(self, snapshot: Snapshot, job: Job | None = None, options: Options | None = None) -> None:
        """Raise unless the snapshot converts nothing, or its float16 model is within the tolerance.

        A model that has not been measured is measured now: with these options, or else as the last one was.
        """
        if not snapshot.plan.precision.converts:
            return
        conditions = Conditions.of(options) if options else None
        stored = self._results.conversions.find(model_key(snapshot), conditions)
        found = stored.result if stored else None
        if found is None and (self.result(snapshot) or not snapshot.has_passed):
            found = self.measure(snapshot, job or self._job, options or self.options)
        if found and not found.passed:
            raise OutputsDifferError(f"Nothing was written. {verdict(found).text}.")

    def keep_worst_regions(self, count: int) -> None:
        """Accept float32 for so many of the regions that add the largest errors, and reopen the others."""
        with self._history.transaction() as transaction:
            regions = _regions(transaction.snapshot)
            transaction.accept(regions[:count], FLOAT32)
            transaction.reopen(regions[count:])

    def _store(self, snapshot: Snapshot, record: ConversionRecord, job: Job, options: Options) -> str:
        """Keep a result, and return the seal that it earns: the snapshot's fingerprint, or nothing if it failed."""
        seal = snapshot.fingerprint if record.passed else ""
        self._job, self.options = Job(job.python, job.timeout), options
        self._results.latest_conditions = Conditions.of(options)
        self._results.conversions.put(
            StoredResult(Conversion(**vars(record)), model_key(snapshot), Conditions.of(options))
        )
        return seal


def require_searched(snapshot: Snapshot) -> None:
    if not snapshot.plan.precision.converts:
        raise NormvizError("The model is not being converted. Give precision='float16', or choose that in the header.")
    if snapshot.plan.precision.places is None:
        raise NormvizError(f"The places that would break in float16 have not been looked for yet. {_TO_SEARCH}")


def _is_outdated(snapshot: Snapshot, folded: Built) -> bool:
    """Whether other folds or another target have brought back squares that the search for places did not see."""
    return has_further_statistics(folded.loaded, _norms(snapshot), snapshot.plan.precision.places or ())


def _verifier(worker: Runtime, snapshot: Snapshot, folded: Built, options: Options) -> Verifier:
    options, interface = with_providers(snapshot, options), snapshot.plan.precision.converts_interface
    return Verifier(worker, folded, _norms(snapshot), options, converts_interface=interface)


def _folded(snapshot: Snapshot) -> Built:
    snapshot.require_lowerable()
    return snapshot.rewriter.built(snapshot.accepted.values())


def _norms(snapshot: Snapshot) -> list[Finding]:
    return [each for each in snapshot.rewriter.chains if each.norm_nodes]


def _needs_folding(snapshot: Snapshot, choices: Choices) -> bool:
    """Whether a match is a norm that squares its input in a node of its own, and whose form would not."""
    if not choices.finding.norm_nodes or (form := snapshot.form(choices)) is None:
        return False
    old, new = choices.finding.nodes, snapshot.rewriter.specimen(form).nodes
    return any(is_square(node.op, node.inputs) for node in old) and not any(is_square(x.op, x.inputs) for x in new)


def _places(plan: Plan) -> dict[Place, Choices]:
    return {each.finding.place: each for each in plan.by_id.values() if isinstance(each.finding, Fragile)}


def _regions(snapshot: Snapshot) -> list[Choices]:
    """The matches of the regions whose rounding is magnified and that the user has not rejected, the worst first."""
    places = _places(snapshot.plan)
    regions = (each for each in snapshot.plan.precision.places or () if each.problem is Problem.ROUNDING)
    return [places[each] for each in regions if each in places and snapshot.status(places[each]) != "rejected"]


def _decided(snapshot: Snapshot) -> Decided:
    """The choices that a new search must respect: rejections, and remedies that it might not take itself."""
    decided: dict[tuple[Problem, str], str | None] = {}
    for place, choices in _places(snapshot.plan).items():
        if snapshot.status(choices) == "rejected":
            decided[place.key] = None
        elif (form := snapshot.accepted_form(choices)) and (
            form.name != place.remedies[0] or place.problem is Problem.MASK
        ):
            decided[place.key] = form.name
    return decided


def _take(
    transaction: Transaction, plan: Plan, remedies: Mapping[Place, str | None], decided: Decided, conditions: Conditions
) -> None:
    """Switch to the plan with the new places, decide on each, and give each accepted match its reason."""
    norms = list(transaction.accepted)
    transaction.reopen(_places(transaction.snapshot.plan).values())
    transaction.retarget(plan)
    for choices in (plan.by_id[each.id] for each in norms):
        form = transaction.snapshot.accepted_form(choices)
        name = form.name if form else None
        transaction.recommend(choices, Recommendation.because(_AS_ONE_OP.format(name), name, conditions))
    for place, choices in _places(plan).items():
        if name := remedies[place]:
            transaction.accept([choices], name)
        elif place.key in decided:
            transaction.reject([choices])
        if place.key not in decided and name:
            transaction.recommend(choices, Recommendation.because(_CHEAPEST.format(name), name, conditions))
