"""Choose the precision, find and repair what would break in it, and measure the converted model."""

from collections.abc import Callable

from normviz.measure.running.runtime import Job
from normviz.render import conversion
from normviz.render.numbers import counted
from normviz.review.converting import require_searched
from normviz.review.snapshot import Snapshot
from normviz.ui.actions.request import Request


def do_set_precision(request: Request, precision: str) -> None:
    """Switch to a precision. A conversion that has no result yet starts at once, since choosing it asks for that."""
    review = request.review
    plan = review.snapshot().plan
    request.controller.adopt(plan.with_precision(plan.precision.named(precision)))
    if review.snapshot().plan.precision.converts and not (review.conversion or review.snapshot().has_passed):
        start_repair(request, review.snapshot())


def do_convert(request: Request) -> None:
    """Start measuring the float16 model with the remedies in view."""
    require_searched(request.snapshot)
    _start_measuring(request, request.snapshot)


def do_keep_regions(request: Request, count: int) -> None:
    """Keep so many of the regions that add the largest errors in float32, and measure the result."""
    request.review.converting.keep_worst_regions(count)
    request.controller.cancel_tasks("other regions were chosen")
    _start_measuring(request, request.document.review.snapshot())


def start_repair(request: Request, snapshot: Snapshot) -> None:
    document, controller = request.document, request.controller
    review, options = document.review, document.options

    def work(job: Job) -> None:
        accepted = review.converting.repair(snapshot, job, options, folds_norms=True)
        if (result := review.conversion) is None:
            controller.tell("The settings or the decisions changed meanwhile. Press Recommend again.", "warn")
            return
        verdict, remedies = conversion.verdict(result), counted(len(accepted), "match", "matches")
        onward = "“Save” writes it, and “Results” has the figures." if result.passed else "“Results” has the figures."
        done = f" Accepted {remedies}." if accepted else ""
        controller.tell(f"{verdict.text}.{done} {onward}", verdict.tone)

    controller.tasks.start("recommend", work, document.python)


def save_once_passed(request: Request, snapshot: Snapshot, save: Callable[[Job], None]) -> None:
    """Measure the float16 model if need be, and then save it. These are two tasks, since a save cannot be cancelled."""
    document, tasks = request.document, request.controller.tasks
    converting, options = document.review.converting, document.options

    def work(job: Job) -> None:
        converting.require_passed(snapshot, job, options)
        tasks.start("save", save)

    tasks.start("convert", work, document.python)


def _start_measuring(request: Request, snapshot: Snapshot) -> None:
    document, tasks = request.document, request.controller.tasks
    converting, options = document.review.converting, document.options
    if not tasks.is_pending("convert"):
        tasks.start("convert", lambda job: converting.measure(snapshot, job, options), document.python)
