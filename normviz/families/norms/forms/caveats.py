"""The caveats that the user is shown for a norm, whichever form writes it."""

from collections.abc import Container, Iterator

import numpy as np

from normviz.families.norms.meaning import Meaning
from normviz.families.norms.norm import Norm
from normviz.families.norms.statistics.anchors import stands_alone
from normviz.graph.index import Node
from normviz.graph.inference.shapes import is_aten_norm
from normviz.graph.sizes import describe

ONE_PASS = (
    "The kernel takes its variance in one pass, so its error grows with the square of a group's mean: for GroupNorm "
    "about 1e-2 at 100 standard deviations, and garbage at 1,000. A comparison checks the real activations for that."
)

_ROLES = {"Mul": "scale", "Add": "bias"}


def caveats_of(finding: Norm, meaning: Meaning, taken_in: Container[Node]) -> Iterator[str]:
    if meaning.attributes.get("epsilon") == 0:
        yield _without_epsilon(finding.anchor)
    if is_aten_norm(finding.anchor):
        yield "No runtime executes the ATen node, so this fold is what makes it runnable."
    if not finding.is_op:
        yield from _of_weights(finding, meaning, taken_in)


def of_transposes(meaning: Meaning) -> Iterator[str]:
    if any(step.op == "Transpose" for step in meaning.before):
        yield f"{meaning.kind} wants the axes in another order, so it stands between two Transposes."


def _of_weights(finding: Norm, meaning: Meaning, taken_in: Container[Node]) -> Iterator[str]:
    if meaning.tensors:
        yield "The scale or bias is passed on as a tensor; some runtimes want a constant there."
    if meaning.gain is not None:
        yield f"The scale does not fit {meaning.kind}, so a Mul after the op applies it."
    yield from left_outside(finding, meaning, taken_in)


def left_outside(finding: Norm, meaning: Meaning, taken_in: Container[Node]) -> Iterator[str]:
    """Yield a sentence if the node after a chain looks like the norm's scale or bias, but does not fold with it."""
    if (reader := _affine_reader(finding)) and reader not in taken_in:
        yield from _left_outside(reader, finding.end, meaning)


def _without_epsilon(anchor: Node) -> str:
    if anchor.op == "MeanVarianceNormalization":
        return (
            "MeanVarianceNormalization counts as epsilon 0, as ONNX Runtime runs it. The ONNX definition adds "
            "1e-9 to the deviation, which matters only where a whole group is constant."
        )
    return (
        "The epsilon is 0, so the chain and the op both divide 0 by 0 in a group without any spread. "
        "Rounding decides whether that gives NaN or a meaningless number, in each of them."
    )


def _affine_reader(finding: Norm) -> Node | None:
    """The Mul or Add that alone reads the chain's result, and that the user may have expected to go too."""
    readers = [] if stands_alone(finding.anchor) else finding.scope.only_users(finding.end.output)
    return readers[0] if len(readers) == 1 and readers[0].op in _ROLES else None


def _left_outside(reader: Node, end: Node, meaning: Meaning) -> Iterator[str]:
    operand = end.scope.fact(next((name for name in reader.inputs if name != end.output), ""))
    if operand.shape is None or (operand.shape == end.result.shape and operand.is_data):
        return  # The operand is a residual or a gate, and not a weight.
    role = _ROLES[reader.op]
    taken = meaning.parameters.get(role)
    if taken is None or (taken.array is not None and np.ptp(taken.array) == 0):
        yield f"{reader} stays outside: its operand {describe(operand.shape)} does not fit {meaning.kind} as a {role}."
