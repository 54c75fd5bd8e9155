"""Find each node that scales channels, and the layer that it can move into."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from normviz.families.weights.codes import WeightsCode
from normviz.families.weights.constants import is_weight
from normviz.families.weights.finding import ScaledLayer
from normviz.families.weights.layer import Layer, data_of_layer, layer_of
from normviz.families.weights.merge import Merge
from normviz.families.weights.paths import Paths, follows_a_norm, live_readers, paths_around, run_after
from normviz.families.weights.rounding import require_in_range
from normviz.families.weights.scaling import (
    BATCH_NORM,
    Operation,
    Scaling,
    across,
    data_of,
    is_per_channel,
    operations_of,
)
from normviz.files.weights import Weights
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.opset import OLDEST
from normviz.graph.quantization import QUANTIZERS
from normviz.rewrite.reasons import FOLD_THE_FLOAT_MODEL
from normviz.rewrite.refusal import Code, Refusal


def search(loaded: LoadedModel) -> list[ScaledLayer]:
    """Find every scaling that can move into a layer, and every look-alike.

    A scaling moves into the layer before it if it can, and otherwise into the layer after it.
    A layer with a scaling on each side is one finding, since it can have only one new weight.
    """
    paths = {node: paths_around(node) for node in loaded.main.walk() if _scales(node) and not _belongs_to_a_norm(node)}
    state = _Search(loaded.model.weights)
    for move in (state.move_back, state.move_forward):
        for node, around in paths.items():
            state.attempt(move, node, around)
    found = {finding.anchor: finding for finding in (*state.look_alikes(paths), *state.findings())}
    return [found[node] for node in paths if node in found]


class _Search:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._merges: dict[Node, Merge] = {}
        """What has moved into each layer so far."""
        self._taken: set[Node] = set()
        self._refusals: dict[Node, list[Refusal]] = {}

    def attempt(self, move: Callable[[Node, Paths], Merge | None], node: Node, paths: Paths) -> None:
        try:
            if node not in self._taken and (merge := move(node, paths)):
                require_in_range(merge, node)
                self._merges[merge.layer.node] = merge
                self._taken.update(merge.nodes)
        except Refusal as refusal:
            self._refusals.setdefault(node, []).append(refusal)

    def move_back(self, node: Node, paths: Paths) -> Merge | None:
        if paths.source is None or not data_of_layer(paths.source):
            return None
        layer = self._layer(paths.source)
        return Merge(Scaling(layer.inputs.size), layer, self._scaling(layer, paths.run, node, is_before=False))

    def move_forward(self, node: Node, paths: Paths) -> Merge | None:
        if paths.reader is None or not self._taken.isdisjoint(run_after(node)):
            return None
        earlier = self._merges.get(paths.reader)
        layer = earlier.layer if earlier else self._layer(paths.reader)

        def is_free(each: Node) -> bool:
            return each not in self._taken and (each.order >= node.order or not _belongs_to_a_norm(each))

        before = self._scaling(layer, list(takewhile(is_free, reversed(paths.run))), node, is_before=True)
        return Merge(before, layer, earlier.after if earlier else self._separate_bias(layer))

    def findings(self) -> Iterator[ScaledLayer]:
        for merge in self._merges.values():
            anchor = next(filter(_scales, (*merge.after.nodes, *merge.before.nodes)))
            x = data_of(merge.before.nodes[0]) if merge.before.nodes else merge.layer.data
            yield ScaledLayer.found(merge.nodes[-1], [x or ""], anchor=anchor, merge=merge)

    def look_alikes(self, paths: dict[Node, Paths]) -> Iterator[ScaledLayer]:
        """Yield a look-alike for each run of nodes that stays, with the layers that it could not move into."""
        told = set(self._taken)
        for node, around in paths.items():
            if node in told or (refusal := self._refusal_of(node, around)) is None:
                continue
            run = [each for each in around.run if each not in self._taken]
            told.update(run)
            layers = [each for each in (around.source, around.reader) if each and data_of_layer(each)]
            shown = [*layers, *around.run] if around.source in layers else [*run, *layers]
            first = min(shown, key=lambda each: each.order)
            yield ScaledLayer.refused(node, data_of_layer(first) or data_of(first) or "", shown, refusal)

    def _refusal_of(self, node: Node, paths: Paths) -> Refusal | None:
        if refusals := self._refusals.get(node):
            reasons = " ".join(dict.fromkeys(each.reason for each in refusals))
            return Refusal(refusals[0].code, refusals[0].node, reasons, refusals[0].setting)
        return _without_layer(node, paths) if node.op == BATCH_NORM and not follows_a_norm(node) else None

    def _layer(self, node: Node) -> Layer:
        if node.scope.opset < OLDEST:
            reason = f"The model has opset {node.scope.opset}, in which broadcasting and BatchNorm worked differently."
            raise Refusal(Code.OPSET_CONVERSION, node, f"{reason} Export it at opset {OLDEST} or later.")
        return layer_of(node, self._weights)

    def _separate_bias(self, layer: Layer) -> Scaling:
        """The Add right after a layer, if that is its bias, so that a new bias need not be a second Add."""
        for add in (node for node in run_after(layer.node)[:1] if node.op == "Add" and node not in self._taken):
            try:
                return self._scaling(layer, [add], add, is_before=False)
            except Refusal:
                break
        return Scaling(layer.outputs.size)

    def _scaling(self, layer: Layer, path: Sequence[Node], needed: Node, *, is_before: bool) -> Scaling:
        """The scaling made of as many nodes of `path` as can move into the layer. The path starts beside that layer.

        If the path stops before it has reached the node `needed`, this raises the refusal that stopped it.
        """
        channels, steps = layer.inputs if is_before else layer.outputs, dict[Node, list[Operation]]()
        for inner, node in zip((layer.node, *path), path, strict=False):
            try:
                _require_sole_reader(*((node, inner) if is_before else (inner, node)))
                operations = operations_of(node, channels, self._weights)
                if is_before and layer.pads and Scaling(channels.size, (node,), tuple(operations)).shift.any():
                    raise _padded(layer, node)
                channels, steps[node] = across(node, channels, backwards=is_before), operations
            except Refusal:
                if needed not in steps:
                    raise
                break
        nodes = list(steps)
        nodes = nodes[: max(k for k, node in enumerate(nodes) if node is needed or is_per_channel(node)) + 1]
        nodes.sort(key=lambda node: node.order)
        return Scaling(channels.size, tuple(nodes), tuple(each for node in nodes for each in steps[node]))


def _scales(node: Node) -> bool:
    """Whether a node is a BatchNorm with given statistics, or multiplies each channel of live data by a constant."""
    if node.op not in (BATCH_NORM, "Mul", "Div") or not is_per_channel(node) or node in node.scope.dead:
        return False
    data = node.scope.fact(data_of(node) or "")
    # Keras writes a LayerNorm as a BatchNormalization that is handed the statistics of its very input.
    is_handed = any(name in node.scope.producers and not is_weight(node.scope, name) for name in node.inputs[3:])
    return data.is_data and not data.is_fixed and not is_handed


def _belongs_to_a_norm(node: Node) -> bool:
    """Whether a node applies the γ or the β of a LayerNorm or a GroupNorm. The family `norms` folds those."""
    return node.op != BATCH_NORM and follows_a_norm(node)


def _require_sole_reader(source: Node, reader: Node) -> None:
    name, scope = source.output, source.scope
    other = next((each for each in live_readers(source) if each is not reader), None)
    if other or name in scope.returned:
        use = f"read by {other}" if other else "an output"
        reason = f"'{name}', between {source} and {reader}, is also {use}, which needs the values as they are."
        raise Refusal(Code.SHARED_TENSOR, other or source, reason)


def _padded(layer: Layer, node: Node) -> Refusal:
    if layer.node.op == "Conv":
        why = "pads its input with zeros after that. In its bias, the shift would reach the padding too"
    else:
        why = "sums fewer inputs for some positions than for others. One bias cannot hold the shift for all of them"
    return Refusal(WeightsCode.PADDING, layer.node, f"{node} shifts each channel, and {layer.node} {why}.")


def _without_layer(node: Node, paths: Paths) -> Refusal:
    readers = live_readers(paths.run[-1])
    if quantizer := next((each for each in (paths.source, *readers) if each and each.op in QUANTIZERS), None):
        reason = f"{quantizer} lies beside {node}, and a scale cannot move through it."
        return Refusal(Code.QUANTIZED, quantizer, f"{reason} {FOLD_THE_FLOAT_MODEL}")
    source = paths.source or f"'{data_of(paths.run[0])}', which comes from outside its graph,"
    reader = readers[0] if readers else "an output"
    reason = f"{node} lies between {source} and {reader}, and neither is a Conv or a dense layer that could take it in."
    return Refusal(WeightsCode.NO_LAYER, node, reason)
