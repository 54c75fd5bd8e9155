"""The inspector and the JupyterLab launcher. Jupyter is imported only once one of them is used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from normviz.errors import NormvizError
from normviz.families.rules.rule import Rule, distinct_rules
from normviz.files.paths import PathLike
from normviz.files.source import Source
from normviz.graph.inference import Shapes
from normviz.measure.options import Dims, Inputs, Options
from normviz.review.diff import Diff
from normviz.review.review import Review

if TYPE_CHECKING:
    from normviz.ui.diff_viewer import DiffViewer
    from normviz.ui.inspector import Inspector


def inspect(
    source: Source | Review | Diff | None = None,
    target: str | None = None,
    max_opset: int | None = None,
    shapes: Shapes | None = None,
    *,
    rules: Iterable[Rule] = (),
    decisions: PathLike | None = None,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    expected: Inputs | None = None,
    providers: str | Sequence[str] | None = None,
    python: PathLike | None = None,
    tolerance: float | None = None,
) -> Inspector | DiffViewer:
    """A widget for exploring a model and picking its folds. Its `review` holds the decisions.

    Without a source it offers the examples, a path and an upload. `decisions` names a file that is loaded if it
    exists and rewritten after each change. The other arguments are those of `load`, `Review.compare` and `check`.
    A large model is read in the background, and `review` waits for that.

    Given a `Diff`, it is a viewer of that, which takes only the arguments for measuring.
    """
    from normviz.ui.diff_viewer import DiffViewer
    from normviz.ui.document import Settings
    from normviz.ui.inspector import Inspector

    options = Options(inputs, providers, tolerance, dims=dims)
    if isinstance(source, Diff):
        if target or max_opset or shapes or rules or decisions or expected is not None:
            raise NormvizError("A diff has no target, max_opset, shapes, rules, decisions or expected tensors.")
        return DiffViewer(source, python, options)
    return Inspector(
        source, Settings(target, max_opset, shapes, decisions, python, options, distinct_rules(rules), expected)
    )
