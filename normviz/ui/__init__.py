"""The inspector and the JupyterLab launcher. Jupyter is imported only once one of them is used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from normviz.api import review_of
from normviz.errors import NormvizError
from normviz.families.choice import ALL, FamilyNames, chosen_families
from normviz.families.rules.rule import Rule
from normviz.files.paths import PathLike
from normviz.files.source import Source
from normviz.graph.inference import ShapeOverrides
from normviz.measure.options import Dims, Inputs, Options
from normviz.review.diff import Diff
from normviz.review.review import Review
from normviz.targets import DEFAULT_TARGET

if TYPE_CHECKING:
    from normviz.ui.inspector import Inspector


def inspect(
    source: Source | Review | Diff | None = None,
    target: str | None = None,
    max_opset: int | None = None,
    shapes: ShapeOverrides | None = None,
    *,
    families: FamilyNames | None = None,
    rules: Iterable[Rule] = (),
    precision: str | None = None,
    changes: Source | None = None,
    decisions: PathLike | None = None,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    expected: Inputs | None = None,
    providers: str | Sequence[str] | None = None,
    python: PathLike | None = None,
    tolerance: float | None = None,
) -> Inspector:
    """Make a notebook widget for exploring a model and picking its folds. Its `review` holds the decisions.

    Without a source it offers the examples, a path and an upload. `decisions` names a file that is loaded if it
    exists and rewritten after each change. The other arguments are those of `load`, `Review.compare` and `check`.
    It shows every family unless `families` names some.
    A large model is read in the background, and `review` waits for that.

    Given a `Diff`, it lists that diff's regions, and no other family unless `families` names some. For such changes,
    the inputs and the tolerance are those with which they were last measured, unless others are given.
    """
    from normviz.ui.document import Settings
    from normviz.ui.inspector import Inspector

    options = Options(inputs, providers, tolerance, dims=dims)
    if isinstance(source, Review | Diff) and changes is not None:
        raise NormvizError("changes= goes with a model. A Diff has its second model, and a Review gets one from load.")
    if isinstance(source, Diff):
        source = review_of(source, target or DEFAULT_TARGET, max_opset, shapes, chosen_families(families or (), rules))
    elif isinstance(source, Review) and (max_opset or shapes or families is not None or rules):
        raise NormvizError("A Review has its max_opset, shapes, families and rules already. Pass them to normviz.load.")
    if isinstance(source, Review) and source.diff:
        options = source.mixing.continued(replace(options, tolerance=tolerance or source.mixing.last_options.tolerance))
    chosen = chosen_families(ALL if families is None else families, rules, changes)
    return Inspector(
        source, Settings(target, max_opset, shapes, precision, decisions, python, options, chosen, expected)
    )
