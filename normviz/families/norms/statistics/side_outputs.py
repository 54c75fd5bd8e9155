"""Let the optional outputs of LayerNormalization give a chain's mean or inverse deviation, if the model reads those."""

from dataclasses import replace

from onnx import TensorProto

from normviz.families.norms.interpreter.algebra import Moment, X
from normviz.families.norms.meaning import Kind, Meaning, OuterOp, Statistic
from normviz.families.norms.norm import Norm
from normviz.families.norms.statistics.trace import ChainEnd, Trace
from normviz.graph.index import Node
from normviz.graph.layout import Layout, flat, reshape_target, reshaped_input, shape_of
from normviz.graph.liveness import removed_with
from normviz.graph.polynomial import atom


def with_side_outputs(finding: Norm, trace: Trace, end: ChainEnd) -> Norm:
    """The finding, extended by the statistics that other nodes read, if LayerNormalization can output them."""
    meaning, scope = finding.meaning, finding.scope
    if meaning.kind != Kind.LAYER or finding.dtype == TensorProto.DOUBLE:  # The op gives no float64 statistics.
        return finding
    if finding.per_channel and finding.anchor in finding.nodes:  # The form `instance-norm` has no such outputs.
        return finding
    candidates = _candidates(finding, trace, end)
    gone = {*removed_with([finding.end, *candidates], finding.inputs), *scope.dead} if candidates else set()
    read = [
        node
        for node in candidates
        if node.output in scope.returned or not gone.issuperset(scope.readers.get(node.output, ()))
    ]
    # The op moves up to the first statistic, so its weights must be there by then.
    weights = [scope.producers[name].order for name in meaning.tensors if name in scope.producers]
    if not read or max(weights, default=-1) >= min(node.order for node in read):
        return finding
    statistics = tuple(candidates[node] for node in read)
    return Norm.proved(finding.anchor, finding.x, finding.end, replace(meaning, statistics=statistics))


def _candidates(finding: Norm, trace: Trace, end: ChainEnd) -> dict[Node, Statistic]:
    """The nodes that would stay, and that hold a statistic in a shape which the op's output can be given."""
    spread, found = end.normalized.spread, {}
    reduced = _reduced_layout(trace.interpreter.layout, finding.meaning, end)
    mean, inverse = atom(Moment(X, spread.group)), atom(spread, -0.5)
    for source, value in trace.interpreter.results.items():
        if source in finding.nodes or flat(value.layout) != flat(reduced):
            continue
        if (is_mean := value.polynomial.equals(mean)) or value.polynomial.equals(inverse):
            for node in _with_reshapes(source):
                if (steps := _steps_to(node, reduced, finding.meaning)) is not None:
                    found[node] = Statistic(node.output, is_mean, steps)
    return found


def _reduced_layout(first: Layout, meaning: Meaning, end: ChainEnd) -> Layout:
    """The layout of the op's mean and inverse deviation, with the axes back in the chain's order."""
    layout = end.layout if any(step.op == "Reshape" for step in meaning.before) else first
    return tuple(() if end.normalized.spread.group.intersection(axis) else axis for axis in layout)


def _with_reshapes(source: Node) -> list[Node]:
    nodes = [source]
    for node in nodes:
        nodes += [reader for reader in node.scope.readers.get(node.output, ()) if reshaped_input(reader) == node.output]
    return nodes


def _steps_to(node: Node, reduced: Layout, meaning: Meaning) -> tuple[OuterOp, ...] | None:
    steps, wanted = [step for step in meaning.after if step.op == "Transpose"], node.result
    if wanted.shape != shape_of(reduced):
        if not wanted.shape or (target := reshape_target(shape_of(reduced), wanted.shape)) is None:
            return None
        steps.append(OuterOp("Reshape", target))
    if wanted.dtype != TensorProto.FLOAT:
        steps.append(OuterOp("Cast", (wanted.dtype,)))
    return tuple(steps)
