"""Find the huge numbers with which a model hides positions from a Softmax, and the tensors that carry them there.

Such a number, often float32's lowest, only has to be far below every score. Float16 cannot hold it, but can hold
another that does the same job. A huge constant that also reaches anything else is no mask, since its exact value may
matter there.
"""

from collections.abc import Collection, Iterator

import numpy as np

from normviz.files.weights import Weights
from normviz.graph.auxiliary import is_named_mask
from normviz.graph.facts import FLOATS, OVERFLOWS_FLOAT16
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, INEQUALITIES, REARRANGING, SIZE_READERS
from normviz.graph.liveness import ScopedName
from normviz.graph.stored import stored_floats

MASK_IN_FLOAT16 = -49152.0
"""The number that replaces a mask value which is too low for float16.

Float16's own lowest number would turn into −∞ when a score of −16 is added, and a fully masked row would then give NaN.
This number hides small scores just as well, and leaves room for scores down to −16,000.
"""

LEAST_MASK = 5e3
"""The least magnitude of a number that counts as a mask."""

_PASSING = {
    *("Add", "Sub", "Sum", "Neg", "Max", "Min", "Clip", "Where", "ReduceMax", "Trilu", "ScatterND", "Pad"),
    *REARRANGING,
    *CASTS,
}
"""The ops that a mask may pass through on its way to a Softmax."""
_TESTING = {"Equal", "IsInf", "IsNaN", *INEQUALITIES, *SIZE_READERS}
"""The ops that may read a mask without depending on its exact value."""


class Masks:
    """The tensors of one model that carry a mask. `auxiliary` has the nodes that read no activations."""

    def __init__(self, main: Scope, weights: Weights, auxiliary: Collection[Node]) -> None:
        self._auxiliary = auxiliary
        self.carriers: set[ScopedName] = set()
        """The tensors that may hold a mask's number."""
        self.too_low: set[ScopedName] = set()
        """The carriers in which that number may be too low for float16."""
        for name in main.required:
            if main.fact(name).dtype in FLOATS and is_named_mask(name):
                self._add(self._way_to_a_softmax((main, name), is_input=True), OVERFLOWS_FLOAT16)
        for place, tensor in stored_floats(main):
            if way := self._way_to_a_softmax(place):
                blocks = (abs(block.astype(np.float32)) for block in weights.blocks(tensor))
                self._add(way, max((each.max(where=np.isfinite(each), initial=0) for each in blocks), default=0))

    def _add(self, way: Collection[ScopedName], magnitude: float) -> None:
        self.carriers.update(way if magnitude >= LEAST_MASK else ())
        self.too_low.update(way if magnitude >= OVERFLOWS_FLOAT16 else ())

    def _way_to_a_softmax(self, start: ScopedName, *, is_input: bool = False) -> list[ScopedName]:
        """The tensors that the values of `start` reach, or none unless they end in Softmaxes and nowhere else.

        A model input that is multiplied on the way holds zeros and ones, and not the mask value itself. So with
        `is_input`, a multiplication gives an empty list too.
        """
        way, seen, has_arrived = [start], {start}, False
        for scope, name in way:
            if name in scope.returned and not (scope.owner and (scope.owner.callee or scope.owner.op == "If")):
                return []
            following = list(_under_other_names(scope, name))
            for node in (each for each in scope.readers.get(name, ()) if name in each.inputs and not each.callee):
                if takes_a_mask(node, name):
                    has_arrived = True
                elif node.op in _PASSING or (not is_input and self._switches(node, name)):
                    following += [(scope, each) for each in node.outputs if scope.fact(each).dtype in FLOATS]
                elif node.op not in _TESTING:
                    return []
            way += [each for each in dict.fromkeys(following) if each not in seen]
            seen.update(following)
        return way if has_arrived else []

    def _switches(self, node: Node, name: str) -> bool:
        """Whether the node multiplies the tensor by something that is no activation, such as zeros and ones."""
        if node.op not in ("Mul", "Div") or (node.op == "Div" and node.input(1) == name):
            return False
        return node in self._auxiliary or node.fact(1 - node.inputs.index(name)).is_fixed


def takes_a_mask(node: Node, name: str) -> bool:
    """Whether the node may use the tensor `name` as a mask: it is a Softmax, an Exp, or an attention op."""
    return node.op in ("Softmax", "Exp") or (node.op.endswith("Attention") and name not in node.inputs[:3])


def _under_other_names(scope: Scope, name: str) -> Iterator[ScopedName]:
    """Yield a tensor's names in the bodies and functions that read it, and in the graph that it is returned to."""
    for node in scope.readers.get(name, ()):
        yield from ((body, name) for body in node.bodies.values() if name in body.captured)
        if node.callee:
            formals = zip(node.callee.inputs, node.inputs, strict=False)
            yield from ((node.callee, formal) for formal, argument in formals if argument == name)
    if owner := scope.owner:
        yield from (
            (owner.scope, outer) for outer, own in zip(owner.outputs, scope.outputs, strict=False) if own == name
        )
