"""The coarsest arithmetic on the way to a tensor, from which its tolerance follows."""

from collections.abc import Iterable

from onnx import TensorProto

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import REARRANGING, SIZE_READERS
from normviz.graph.liveness import ScopedName
from normviz.graph.quantization import rounds_to_codes
from normviz.measure.options import TOLERANCES

_OF_TYPE: dict[int, str] = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}


def coarsest(precisions: Iterable[str]) -> str:
    return max(precisions, key=TOLERANCES.__getitem__, default="exact")


def precision_of(dtype: int) -> str:
    return _OF_TYPE.get(dtype, "float32")


def precisions(main: Scope) -> dict[str, str]:
    """The precision of each output, which is the coarsest arithmetic on the way to it.

    Only nodes that round values which depend on the inputs count.
    """
    found: dict[ScopedName, str] = {}

    def of(scope: Scope, name: str) -> str:
        return found.get((scope.home(name), name), "exact")

    def visit(scope: Scope) -> None:
        for node in scope.nodes:
            before = [of(scope, name) for name in node.reads] if node.op not in SIZE_READERS else []
            for inner in node.inner:
                found.update(((inner, name), coarsest(before)) for name in inner.inputs)
                visit(inner)
            own = [of(inner, name) for inner in node.inner for name in inner.outputs] or [rounding_of(node)]
            found.update(((scope, name), coarsest([*before, *own])) for name in node.outputs)

    visit(main)
    # A float that is only passed on may still be computed in the other model.
    least = {name: "float32" if main.fact(name).dtype in FLOATS else "exact" for name in main.outputs}
    return {name: coarsest([of(main, name), least[name]]) for name in main.outputs}


def rounding_of(node: Node) -> str:
    """The precision to which the node itself rounds its results, or "exact" if it does not round."""
    operands = [node.scope.fact(name) for name in node.inputs if name]
    data = [fact for fact in operands if fact.is_data and not fact.from_weights]
    if data and rounds_to_codes(node):
        return "quantized"
    if not data or node.op in REARRANGING or (node.result.dtype and node.result.dtype not in FLOATS):
        is_decided_by_floats = node.op not in SIZE_READERS and any(fact.dtype in FLOATS for fact in data)
        return "float32" if is_decided_by_floats else "exact"
    return precision_of(node.result.dtype) if any(fact.dtype in FLOATS for fact in data) else "float32"


def one_pass_error(offset: float) -> float:
    """The relative error of a one-pass variance on a group whose mean lies `offset` standard deviations from zero.

    On an H100 it is 1e-2 at an offset of 100.
    """
    return 1e-6 * offset * offset
