"""The pass that multiplies streams of tensors by powers of two, which changes no output and rounds nothing.

`streams.py` defines a stream, and proves that it can be rescaled.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from normviz.errors import NormvizError
from normviz.graph.edit import Edit
from normviz.graph.facts import FLOATS, numpy_type, widened
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes import Pass
from normviz.graph.passes.float16.streams import NORMS, SeesTheScaleError, Stream, stream_through
from normviz.graph.patch import Namer, Patch
from normviz.graph.stored import converted


@dataclass(frozen=True)
class Rescaling(Pass):
    """Multiplies each of some streams by a power of two. Each stream is proved again on the model with its folds."""

    streams: tuple[tuple[Stream, int], ...] = ()
    """The streams of the original model, each with the exponent of its power of two."""

    @property
    def action(self) -> str:
        return "rescaled"

    def apply(self, loaded: LoadedModel, edit: Edit) -> Edit:
        operands: dict[Node, Counter[int]] = defaultdict(Counter)
        epsilons: Counter[Node] = Counter()
        for original, power in self.streams:
            try:
                stream = counterpart(loaded, original)
            except SeesTheScaleError as error:
                raise NormvizError(
                    f"With the accepted folds '{original.start}' cannot be rescaled, since {error}. "
                    "Choose the form 'float32' for it."
                ) from None
            for (node, position), degree in stream.operands.items():
                operands[node][position] += degree * power
            epsilons.update({node: degree * power for node, degree in stream.epsilons.items()})
        nodes = dict.fromkeys([*operands, *epsilons])
        patches = {node: _patch(loaded, node, operands[node], epsilons[node]) for node in nodes}
        return replace(edit, patches=patches) if patches else edit


def counterpart(loaded: LoadedModel, original: Stream) -> Stream:
    """The stream of a folded model that corresponds to a stream of the original.

    If a fold has removed or renamed a tensor, the result of the last node of the fold's patch is taken in its place.
    """
    last = {loaded.origin_of(node): node for node in loaded.main.walk() if node.result.dtype in FLOATS}
    for name in (original.start, *original.tensors):
        if node := last.get(original.scope.producers[name]):
            return stream_through(node, name if name in node.outputs else node.output)
    raise SeesTheScaleError("they have replaced all of its nodes")


def _patch(loaded: LoadedModel, node: Node, powers: Mapping[int, int], power_of_epsilon: int) -> Patch:
    """A patch of the node in which each operand in `powers`, and the attribute epsilon, are scaled by 2 to a power."""
    patch, copy, name = Patch(), node.resolved(), Namer(loaded.names, f"{node.output}/rescaled")
    for position, power in ((k, each) for k, each in powers.items() if each):
        operand, dtype = node.input(position), node.fact(position).dtype
        copy.input[position] = new = name(operand.rpartition("/")[2])
        if (stored := node.scope.stored(operand)) and node.fact(position).constant:
            _add_constant(patch, converted(loaded.model.weights, stored, new, widened(dtype), power=power), dtype, name)
        else:
            factor = name("factor")
            _add_constant(
                patch,
                onnx.numpy_helper.from_array(np.array(2.0**power, numpy_type(widened(dtype))), factor),
                dtype,
                name,
            )
            patch.nodes.append(onnx.helper.make_node("Mul", [operand, factor], [new], name("Mul")))
    if power_of_epsilon:
        epsilon = node.attribute("epsilon", NORMS[node.op].epsilon) * 2.0**power_of_epsilon
        others = [each for each in copy.attribute if each.name != "epsilon"]
        del copy.attribute[:]
        copy.attribute.extend([*others, onnx.helper.make_attribute("epsilon", epsilon)])
    patch.nodes.append(copy)
    return patch


def _add_constant(patch: Patch, tensor: onnx.TensorProto, dtype: int, name: Namer) -> None:
    """Add a constant to the patch, with a Cast to `dtype` if it has a wider type.

    A scaled float16 weight is thus stored in float32, and is rounded only once, when the model is converted.
    """
    if tensor.data_type != dtype:
        result, tensor.name = tensor.name, name("exact")
        patch.nodes.append(onnx.helper.make_node("Cast", [tensor.name], [result], name("Cast"), to=dtype))
    patch.constants.append(tensor)
