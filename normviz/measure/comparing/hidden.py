"""Find a change that generated inputs hide: a bound that they never reach, or a weight behind a saturated unit."""

from collections.abc import Iterator, Sequence

import numpy as np

from normviz.align.regions import Change
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS, INEQUALITIES, RESHAPES
from normviz.measure.comparing.evidence import FAR
from normviz.measure.inputs.boundaries import LARGE, ROUNDING_OPS, boundaries, drawn_from
from normviz.measure.locating.substitution import Isolated, Substitution
from normviz.measure.running.runtime import Feeds

_SATURATING = {"Clip", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Tanh"}
_WITH_BOUNDS = {
    *("Clip", "Min", "Max", "Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Shrink", "HardSigmoid", "HardSwish"),
    *("Equal", *INEQUALITIES, *ROUNDING_OPS),
}
"""The ops whose behaviour changes at some value of their input, which generated inputs may never reach."""
_PASSING = {"Add", "Transpose", *CASTS, *RESHAPES}
_MASKED = -1e3
"""A logit this far below the largest of its row is masked, whatever its value."""


def hidden_changes(runs: Substitution, regions: Sequence[Change], tolerance: float) -> Iterator[str]:
    """Yield a message, with advice, for each change that other values would show in two models whose outputs agree."""
    changed = {node for change in regions for node in change.after}
    for change in regions:
        bound = next((node for node in _computing(change) if node.op in _WITH_BOUNDS), None)
        is_of_weights = len(change.before) == len(change.after) and _alters_only_constants(change)
        steps = runs.steps_giving([name for _, (scope, name) in change.shared if scope is runs.candidate.main])
        if not steps or not (bound or is_of_weights):
            continue
        if (part := runs.isolated(steps)).error <= tolerance:
            extremes = _extremes(part, boundaries([*change.before, *change.after]))
            if any(runs.error_on(part, inputs) > FAR * tolerance for inputs in extremes):
                yield (
                    f"the models differ at {bound or change.after[0]} on large or boundary values, which no generated "
                    "input brings there. If real inputs never do either, give real inputs"
                )
        elif is_of_weights and (reader := _hiding_reader(runs, part, changed, tolerance)):
            yield (
                f"the models differ at {change.after[0]}, which {reader} hides by saturating on generated inputs. "
                "Give real ones"
            )


def _computing(change: Change) -> list[Node]:
    return [node for node in (*change.after, *change.before) if node not in change.aside]


def _alters_only_constants(change: Change) -> bool:
    """Whether a region differs only in its constants, and these are not just masks.

    Replacing one large mask value with another does not count, since padded inputs have shown what that does.
    """
    facts = (node.fact(each.position) for each in change.alterations for node in (each.before, each.after))
    are_masks = all((fact.uniform or 0) <= _MASKED for fact in facts)
    return not are_masks and all(each.what == "constant" for each in change.alterations)


def _extremes(part: Isolated, numbers: Sequence[float]) -> Iterator[Feeds]:
    rng = np.random.default_rng(0)
    floats = {name: array for name, array in part.inputs.items() if array.dtype.kind == "f" and array.size > 1}
    yield {name: (LARGE * rng.standard_normal(each.shape)).astype(each.dtype) for name, each in floats.items()}
    yield {name: drawn_from(numbers, each.shape, each.dtype, rng) for name, each in floats.items()}


def _hiding_reader(runs: Substitution, part: Isolated, changed: set[Node], tolerance: float) -> Node | None:
    """Find an unchanged op that hides the error of `part` by saturating: its inputs differ and its results do not."""
    readers = runs.candidate.main.readers
    pending = [node for name in part.expected for node in readers.get(name, ())]
    for node in (node for node in pending if node not in changed):
        if node.op in _PASSING:
            pending += [reader for reader in readers.get(node.output, ()) if reader not in pending]
        elif node.op in _SATURATING:
            right, wrong = runs.after(part, [node.input(0), node.output])
            inputs = ({"": _as_it_matters(node, side[node.input(0)])} for side in (right, wrong))
            results = ({"": side[node.output]} for side in (right, wrong))
            if runs.error(*inputs) > FAR * tolerance and runs.error(*results) <= FAR * tolerance:
                return node
    return None


def _as_it_matters(node: Node, values: Array) -> Array:
    """A node's input without the differences that cannot affect it: for a Softmax, a common shift and a mask's size."""
    if node.op != "Softmax":
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.maximum(values - values.max(axis=node.attribute("axis", -1), keepdims=True), _MASKED))
