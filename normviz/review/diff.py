"""The public `Diff`, which says what has changed between two models, and the comparison of their outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from normviz.align import changes_between
from normviz.families.registry import default_families
from normviz.files.damage import blaming
from normviz.files.paths import PathLike
from normviz.files.save import require_writable, save_text
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.files import compare_files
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
from normviz.review.plain_data import plain_data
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
    error: float | None
    """The error between the two models at the region's results. It is None if it was not or cannot be measured."""
    _view: DiffView = field(repr=False, compare=False)

    def svg(self) -> str:
        return str(before_after.as_svg(self._view.region(self.number - 1)))

    def _repr_html_(self) -> str:
        region = self._view.region(self.number - 1)
        return styled(before_after.as_html(region, self._view.caption(self.number - 1)))


class Diff:
    """The changes between two models. Get one from `normviz.diff`. It runs nothing until `measure` is called."""

    def __init__(self, first: LoadedModel, second: LoadedModel) -> None:
        self.sides = first, second
        with blaming(first.model.proto), blaming(second.model.proto):
            found = changes_between((first.model, first.main), (second.model, second.main))
        self.view = DiffView((first.model.name, second.model.name), found)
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
    def origin(self) -> DiffRegion | None:
        """The region where the outputs start to differ, or None unless `measure` has found that they do."""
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
        """Run both models, and compare their outputs and the results of each region."""
        options = Options(inputs, providers, tolerance, seed, dims=dims)
        return self.measure_with(Job(python, timeout, progress), options)

    def to_dict(self) -> dict[str, Any]:
        """The diff as plain data that is valid JSON."""
        fields = ("number", "summary", "before", "after", "error")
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
        return save_text(page(self.view.title, [self.view.html()]), self.sides[0].model, path, ())

    def __repr__(self) -> str:
        return printable(*self.view.lines())

    def _repr_html_(self) -> str:
        return styled(self.view.html())

    # The methods below, `sides` and `view` serve this package's front ends, and are not part of the public interface.

    def require_writable(self, path: PathLike, kept: Sequence[Path] = ()) -> None:
        for side in self.sides:
            require_writable(path, side.model, kept, is_text=True)

    def measure_with(self, job: Job, options: Options) -> Comparison:
        """Measure as `measure` does, with a ready-made job and options.

        Unless providers are named, only the CPU is used. If the job names another Python, any GPU is tried too, since
        that is the reason to name one.
        """
        options = replace(options, speed=False, usual_providers=() if job.python else ["cpu"])
        self.comparison = compare_two(*self.sides, job, options, self)
        self.view = replace(self.view, evidence=self.comparison)
        return self.comparison


def compare_two(
    first: LoadedModel, second: LoadedModel, job: Job, options: Options, diff: Diff | None = None
) -> Comparison:
    """Run two models and compare their outputs.

    With a `diff`, the error at each changed region is measured too. Without one, that is done only if the outputs
    differ.
    """
    require_same_names(first.main, second.main, allows_more_outputs=diff is not None)
    job.progress("Finding what has changed")
    regions = (diff or Diff(first, second)).view.found.regions
    with runtime(job) as worker:
        chains = chains_of(first, default_families())
        found = compare_files(worker, (first, second), regions, chains, replace(options, drift=diff is not None))
    if (divergence := found.divergence) and divergence.origin is not None:
        found = replace(found, divergence=replace(divergence, summary=changes.summary(regions[divergence.origin])))
    return Comparison.of(found)
