"""Where, among the changed regions of two models, the outputs start to part."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from normviz.align.regions import Change
from normviz.graph.facts import FLOATS, Fact
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import Tensor, needed_for
from normviz.measure.comparing.evidence import Divergence, Evidence, Outcome, Run
from normviz.measure.comparing.pair import Pair
from normviz.measure.running.runtime import RunError

_SHARE = 0.1
"""Tensors have parted if they are this share of the outputs' error apart. Rounding stays far below that."""
_LEAP = 100
_GARBAGE = 0.1
"""After an error this large, nothing is news."""


def with_divergence(pair: Pair, found: Evidence, regions: Sequence[Change]) -> Evidence:
    """`found` is what the pair has given."""
    run = max(found.completed, key=lambda each: (bool(each.outputs), each.verdict() == "different"))
    try:
        return replace(found, divergence=_divergence(pair, run, regions)) if run.outputs else found
    except RunError as error:
        return replace(found, notes=(*found.notes, f"The inner tensors could not be compared: {error}."))


def _divergence(pair: Pair, run: Run, regions: Sequence[Change]) -> Divergence:
    """On a sample where the outputs differ, if there is one.

    What enters each region is measured too, since an earlier error may have cancelled, as a shift does in a Softmax.
    """
    first, second = pair.before.main, pair.after.main
    shared = [dict(_measurable(change.shared, first, second)) for change in regions]
    entering = [dict(_measurable(change.entering, first, second)) for change in regions]
    counterparts = {name: other for each in (*entering, *shared) for name, other in each.items()}
    by_tensor = {each.name: each.error for each in pair.inner_differences(run, counterparts)} if counterparts else {}
    errors = {place: max(map(by_tensor.__getitem__, names)) for place, names in enumerate(shared) if names}
    differing = [output for output in run.outputs if output.outcome in (Outcome.DIFFERENT, Outcome.MAGNIFIED)]
    if not differing:
        return Divergence(errors)
    limit = min(min(output.tolerance, _SHARE * output.error) for output in differing)
    outputs = [name for name in first.outputs if any(each.name.startswith(name) for each in differing)]  # or a part
    reaching = _reaching(first, outputs, by_tensor, limit)
    parted = [(place, name) for place, names in enumerate(shared) for name in names if name in reaching]
    if (origin := _last_leap(parted, by_tensor)) is None:
        return Divergence(errors)
    upstream = _reaching(first, [origin[1]], by_tensor, limit)
    unmeasured = (change for place, change in enumerate(regions[: origin[0]]) if place not in errors)
    on_the_way = (node.output in upstream for each in unmeasured for node in each.before if node not in each.aside)
    return Divergence(errors, *origin, is_sure=not any(on_the_way))


def _last_leap(parted: Sequence[tuple[int, str]], errors: Mapping[str, float]) -> tuple[int, str] | None:
    """The first of them, unless a later one dwarfs all before it, as a bug does after a mild approximation."""
    origin, worst = None, 0.0
    for place, name in parted:
        if errors[name] > _LEAP * worst and worst < _GARBAGE:
            origin = place, name
        worst = max(worst, errors[name])
    return origin


def _measurable(tensors: Sequence[tuple[Tensor, Tensor]], first: Scope, second: Scope) -> Iterator[tuple[str, str]]:
    """The runtime hands out no tensor of a nested graph, so the results of its outermost node stand for it."""
    for (scope, name), (other_scope, other) in tensors:
        if scope is first and other_scope is second:
            pairs = [(name, other)]
        elif scope.owner and other_scope.owner:
            pairs = list(zip(_outermost(scope.owner).outputs, _outermost(other_scope.owner).outputs, strict=False))
        else:
            continue
        yield from ((x, y) for x, y in pairs if x in first.producers and _are_comparable(first.fact(x), second.fact(y)))


def _outermost(node: Node) -> Node:
    return _outermost(node.scope.owner) if node.scope.owner else node


def _are_comparable(a: Fact, b: Fact) -> bool:
    """Not if their axes are in another order, as inside a stretch that has gone channels last."""
    sizes = [[size if isinstance(size, int) else 0 for size in fact.shape or ()] for fact in (a, b)]
    is_transposed = sizes[0] != sizes[1] and sorted(sizes[0]) == sorted(sizes[1])
    is_tensor = not a.container and not b.container
    return is_tensor and not is_transposed and (a.is_data or a.dtype in FLOATS)


def _reaching(main: Scope, outputs: Sequence[str], errors: Mapping[str, float], limit: float) -> set[str]:
    """The tensors from which a path leads to these without passing one that agrees."""
    nodes = needed_for(main, outputs, lambda name: name in errors and errors[name] <= limit)
    return {name for node in nodes for name in node.outputs}
