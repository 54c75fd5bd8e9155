"""Choose a second model, rank its changes, and take a mix of them."""

from normviz.families.choice import family_of_changes
from normviz.files.paths import user_path
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job
from normviz.render.numbers import short
from normviz.render.remarks import warnings
from normviz.render.verdicts import verdict
from normviz.review.mixing import regions_of
from normviz.review.snapshot import Snapshot
from normviz.ui.actions.request import Request, typed_path


def do_set_changes(request: Request, path: str) -> None:
    """Review the changes of the model at this path, or with an empty path those of none."""
    review, second = request.review, typed_path(path)
    plan = review.snapshot().plan.with_changes(family_of_changes(user_path(second)) if second else None)
    request.controller.adopt(plan)
    if plan.changes and plan.changes.regions:
        _start_ranking(request, review.snapshot())


def do_rank(request: Request) -> None:
    """Start comparing the two models, and measuring each change alone."""
    _start_ranking(request, request.review.snapshot())


def do_take_changes(request: Request, count: int) -> None:
    """Accept so many changes in the recommended order, and compare the result with the first model."""
    controller, review, options = request.controller, request.review, request.document.options
    review.mixing.take_first(count)
    controller.cancel_tasks("another mix was chosen")
    snapshot = review.snapshot()

    def work(job: Job) -> None:
        statement = verdict(review.results.measure_model(snapshot, job, options))
        controller.tell(f"With {snapshot.count_of_accepted()}: {statement.text}.", statement.tone)

    controller.tasks.start("compare", work, request.document.python)


def rank_unasked(request: Request) -> None:
    """Start ranking the changes if both models are small, unless that was started under these settings before."""
    document, snapshot = request.document, request.snapshot
    key = snapshot.plan.changes, document.conditions.of_one_model
    if document.is_small and document.ranking_of(snapshot) is None and key not in document.failures:
        document.failures[key] = ""
        _start_ranking(request, snapshot)


def start_recommending(request: Request, options: Options) -> None:
    controller, review = request.controller, request.review
    snapshot = review.snapshot()
    if not review.mixing.undecided(snapshot):
        controller.tell("No change is open. Reopen those that Recommend is to decide on.", "plain")
        return

    def work(job: Job) -> None:
        review.mixing.recommend(snapshot, snapshot.plan.by_id, job, options)
        if found := review.mix:
            statement = verdict(found.comparison)
            onward = "“Save” writes the mix, and “Results” has others."
            doubts = [each.text for each in warnings(found.comparison)]
            sentences = ". ".join([found.headline, statement.text, *doubts, onward])
            controller.tell(sentences, "warn" if doubts else statement.tone)

    controller.tasks.start("recommend", work, request.document.python)


def changes_view(request: Request) -> dict[str, str] | None:
    """The tab "Changes" of the results: other mixes, the ranking, and what the second model declares differently."""
    conditions = request.document.conditions
    html = request.document.review.mixing.html(request.snapshot, conditions)
    return {"html": str(html), "conditions": str(conditions), "changed": ""} if html else None


def own_error_text(request: Request) -> str:
    """The own error of the change in view, as the table of forms shows it."""
    place = next(place for place, each in regions_of(request.snapshot).items() if each.id == request.id)
    if (ranking := request.document.ranking_of(request.snapshot)) is None or place not in ranking.own_errors:
        return "not measured"
    return "does not load" if place in ranking.failures else short(ranking.own_errors[place])


def _start_ranking(request: Request, snapshot: Snapshot) -> None:
    document, tasks = request.document, request.controller.tasks
    mixing, options = document.review.mixing, document.options
    if not tasks.is_pending("rank"):
        tasks.start("rank", lambda job: mixing.rank(snapshot, job, options), document.python)
