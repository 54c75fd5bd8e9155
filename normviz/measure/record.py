"""Run the measurements of one plan, and remember the latest of each."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from normviz.measure.bench import Options
from normviz.measure.comparison import Comparison
from normviz.measure.fold import compare_fold
from normviz.measure.runtime import Job, runtime
from normviz.measure.whole import compare_folded
from normviz.plan import Offer, Plan


class Record:
    def __init__(self, plan: Plan, on_change: Callable[[], None]) -> None:
        self._plan, self._on_change = plan, on_change
        self.folds: dict[str, Comparison] = {}
        """By match id."""
        self._whole: tuple[list[Offer], Comparison] | None = None

    def whole(self, accepted: list[Offer]) -> Comparison | None:
        """The comparison of the whole model, if it was made with exactly these folds."""
        return self._whole[1] if self._whole and self._whole[0] == accepted else None

    def measure_whole(self, accepted: list[Offer], job: Job, options: Options) -> Comparison:
        with runtime(job) as worker:
            comparison = compare_folded(worker, self._plan, accepted, options)
        self._whole = accepted, comparison
        self._on_change()
        return comparison

    def measure_folds(self, offers: Sequence[Offer], job: Job, options: Options, *, real: bool) -> list[Comparison]:
        comparisons = []
        with runtime(job) as worker:
            for number, offer in enumerate(offers, 1):
                if len(offers) > 1:
                    job.progress(f"Measuring fold {number} of {len(offers)}")
                    worker.job = replace(job, progress=lambda step: None)
                comparisons.append(compare_fold(worker, self._plan, offer, options, real=real))
                self.folds[offer.id] = comparisons[-1]
                self._on_change()
        return comparisons
