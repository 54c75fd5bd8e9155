"""The public `Diff`, which says what has changed between two models, and the comparison of their outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from normviz.align import Changes
from normviz.align.weights import WeightChange, weight_changes
from normviz.families.changes import align
from normviz.families.registry import default_families
from normviz.files.paths import PathLike
from normviz.files.save import require_writable, save_text
from normviz.graph.loaded import LoadedModel
from normviz.graph.renaming import renamed
from normviz.measure.comparing.files import FileComparison
from normviz.measure.comparing.interface import require_same_names
from normviz.measure.options import Dims, Inputs, Options
from normviz.measure.running.runtime import DEFAULT_TIMEOUT, Job, runtime
from normviz.printable import printable
from normviz.render import changes
from normviz.render.diff import DiffView
from normviz.render.markup import styled
from normviz.render.pictures import before_after
from normviz.render.report import page
from normviz.review.comparison import Comparison
from normviz.review.conditions import Conditions
from normviz.review.plain_data import plain_data
from normviz.review.store import ResultStore, StoredResult
from normviz.rewrite.family import chains_of


@dataclass(frozen=True)
class DiffRegion:
    """Nodes of the first model, and those that the second has in their place. Get them from `Diff.regions`."""

    number: int
    """The region's position in graph order, counted from 1."""
    summary: str
    before: list[str]
    """The names of the region's nodes in the first model. A node without a name goes by its output."""
    after: list[str]
    own_error: float | None
    """The error of the outputs if the first model takes this region alone, or None if that was not measured."""
    error: float | None
    """The error at the region's own results, with all that they inherit, or None if that was not measured."""
    _view: DiffView = field(repr=False, compare=False)

    @property
    def weights(self) -> list[WeightChange]:
        """How each of the region's weights has changed. Asking for this reads them."""
        return list(weight_changes(self._view.found, self._view.found.regions[self.number - 1]))

    @property
    def details(self) -> list[str]:
        """A sentence on each changed weight, and on what the readers of a removed node read now."""
        return self._view.details(self.number - 1)

    def svg(self) -> str:
        return str(before_after.as_svg(self._view.region(self.number - 1)))

    def _repr_html_(self) -> str:
        region = self._view.region(self.number - 1)
        return styled(before_after.as_html(region, self._view.caption(self.number - 1)))


class Diff:
    """The changes between two models. Get one from `normviz.diff`. It runs nothing until `measure` is called."""

    def __init__(self, changes: Changes) -> None:
        self.changes, self.view = changes, DiffView(changes)
        self.options = Options()
        self.results: ResultStore[Comparison] = ResultStore()
        self.comparison: Comparison | None = None
        """The result of the last call of `measure`, or None before the first."""

    @property
    def changed(self) -> bool:
        return bool(self.view.found.declared or self.view.found.regions)

    @property
    def interface(self) -> list[str]:
        """A sentence for each change of an input, an output or an opset."""
        return self.view.declared

    @property
    def regions(self) -> list[DiffRegion]:
        view = self.view
        return [
            DiffRegion(
                place + 1,
                changes.summary(change),
                [node.name for node in change.before],
                [node.name for node in change.after],
                view.ranking.own_errors.get(place),
                view.error(place),
                view,
            )
            for place, change in enumerate(view.found.regions)
        ]

    @property
    def groups(self) -> dict[str, list[DiffRegion]]:
        """The regions that are alike, by a sentence such as "12 times: Div, Erf, Add, Mul, Mul became Gelu"."""
        regions = self.regions
        return {str(group): [regions[place] for place in group.members] for group in self.view.groups}

    @property
    def ranked(self) -> list[DiffRegion]:
        """The regions that have an own error, the most harmful first."""
        regions = self.regions
        return [regions[place] for place in self.view.ranking.worst_first]

    @property
    def origin(self) -> DiffRegion | None:
        """The region that does the most harm, or None unless `measure` has found that the outputs differ."""
        return None if self.view.origin is None else self.regions[self.view.origin]

    def measure(
        self,
        *,
        inputs: Inputs | None = None,
        dims: Dims | None = None,
        providers: str | Sequence[str] | None = None,
        python: PathLike | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> Comparison:
        """Run both models, and compare their outputs, and measure what each region does to those alone."""
        options = Options(inputs, providers, tolerance, seed, dims=dims)
        return self.measure_with(Job(python, timeout, progress), options)

    def to_dict(self) -> dict[str, Any]:
        """The diff as plain data that is valid JSON."""
        fields = ("number", "summary", "before", "after", "details", "own_error", "error")
        return {
            "before": self.view.names[0],
            "after": self.view.names[1],
            "changed": self.changed,
            "interface": self.interface,
            "groups": [{"summary": each.text, "regions": [k + 1 for k in each.members]} for each in self.view.groups],
            "regions": [{name: plain_data(getattr(region, name)) for name in fields} for region in self.regions],
            "origin": self.origin and self.origin.number,
            "comparison": self.comparison and self.comparison.to_dict(),
        }

    def report(self, path: PathLike) -> Path:
        """Write the diff as one offline HTML page."""
        self.require_writable(path)
        return save_text(page(self.view.title, [self.view.html()]), self.changes.first.model, path, ())

    def __repr__(self) -> str:
        return printable(*self.view.lines())

    def _repr_html_(self) -> str:
        return styled(self.view.html())

    # The methods below and the other attributes serve the front ends. They are not part of the public interface.

    def require_writable(self, path: PathLike, kept: Sequence[Path] = ()) -> None:
        for side in (self.changes.first, self.changes.second):
            require_writable(path, side.model, kept, is_text=True)

    def measure_with(self, job: Job, options: Options) -> Comparison:
        """Measure as `measure` does, with a ready-made job and options.

        Unless providers are named, only the CPU is used. If the job names another Python, any GPU is tried too, since
        that is the reason to name one.
        """
        comparable, settings = _with_the_same_names(self.changes), replace(options, speed=False, drift=True)
        require_same_names(comparable.first.main, comparable.second.main, allows_more_outputs=True)
        self.comparison = _compare(comparable, job, replace(settings, usual_providers=() if job.python else ["cpu"]))
        self.view, self.options = replace(self.view, evidence=self.comparison), options
        self.results.put(StoredResult(self.comparison, None, Conditions.of(options)))
        return self.comparison

    def stored_on(self, conditions: Conditions) -> StoredResult[Comparison] | None:
        """The newest measurement on these inputs, with any tolerance."""
        wanted = conditions.of_one_model
        return next((each for each in self.results.history(None) if each.conditions.of_one_model == wanted), None)


def compare_two(first: LoadedModel, second: LoadedModel, job: Job, options: Options) -> Comparison:
    """Run two models and compare their outputs. If those differ, find the region that does the most harm."""
    require_same_names(first.main, second.main, allows_more_outputs=False)
    job.progress("Finding what has changed")
    return _compare(align(first, second), job, replace(options, drift=False))


def _compare(aligned: Changes, job: Job, options: Options) -> Comparison:
    with runtime(job) as worker:
        comparison = FileComparison(worker, aligned, chains_of(aligned.first, default_families()), options)
        found = comparison.with_divergence(comparison.of_outputs())
    if (divergence := found.divergence) and divergence.origin is not None:
        region = aligned.regions[divergence.origin]
        summary = f"{changes.summary(region)}, at '{changes.where(region)}'"
        found = replace(found, divergence=replace(divergence, summary=summary))
    return Comparison.of(found)


def _with_the_same_names(found: Changes) -> Changes:
    """The same changes against a copy of the second model whose inputs and outputs are named as in the first."""
    names = {new: old for old, new in (*found.ends.inputs, *found.ends.outputs) if old != new}
    return align(found.first, renamed(found.second, names)) if names else found
