"""Disguises that change nothing in a model, and single edits that do."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_UNARY = ("Relu", "Sigmoid", "Tanh", "Erf", "Neg", "Sqrt", "Softmax", "Cos", "Sin")
_BINARY = ("Add", "Sub", "Mul", "Div")


def copied(proto):
    return onnx.ModelProto.FromString(proto.SerializeToString())


def disguised(proto, rng):
    """Other names for all but the inputs and outputs, another order, and constants held the other way."""
    proto = copied(proto)
    _disguise(proto.graph, {}, rng, keep={value.name for value in (*proto.graph.input, *proto.graph.output)})
    return proto


def renamed(proto, rng):
    """Other names for all but the inputs and outputs, with the nodes in their order."""
    proto = copied(proto)
    _rename(proto.graph, {}, rng, {value.name for value in (*proto.graph.input, *proto.graph.output)})
    return proto


def _disguise(graph, outer, rng, keep=()):
    _swap_holders(graph, rng)
    _rename(graph, outer, rng, keep, _disguise)
    nodes = [graph.node[k] for k in rng.permutation(len(graph.node))]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _rename(graph, outer, rng, keep=(), inside=None):
    own = [each.name for each in (*graph.input, *graph.initializer)] + [n for node in graph.node for n in node.output]
    names = outer | {name: f"t{rng.integers(1 << 60)}" for name in own if name and name not in keep}
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.name = f"n{rng.integers(1 << 60)}"
        for listed in (node.input, node.output):
            listed[:] = [names.get(name, name) for name in listed]
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            (inside or _rename)(attribute.g, names, rng)


def _swap_holders(graph, rng):
    fixed = {value.name for value in (*graph.input, *graph.output)}
    tensors = [each for each in graph.initializer if each.name not in fixed and rng.random() < 0.5]
    constants = [node for node in graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t")]
    for node in (node for node in constants if node.output[0] not in fixed and rng.random() < 0.5):
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
    for tensor in tensors:
        graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        graph.initializer.remove(tensor)


def edited(proto, rng):
    """A copy with one edit in its main graph, what sort that is, and the name of the node that has it."""
    proto = copied(proto)
    while True:
        edit = EDITS[rng.integers(len(EDITS))]
        for node in (proto.graph.node[k] for k in rng.permutation(len(proto.graph.node))):
            if node.op_type not in ("Constant", "Identity") and (name := edit(proto.graph, node, rng)):
                return proto, edit.__name__, name


def _other_op(graph, node, rng):
    family = next((ops for ops in (_UNARY, _BINARY) if node.op_type in ops), None)
    if family and not node.attribute:
        node.op_type = rng.choice([op for op in family if op != node.op_type])
        return node.name
    return None


def _other_attribute(graph, node, rng):
    for attribute in node.attribute:
        if attribute.type == attribute.FLOAT:
            attribute.f += 0.5
            return node.name
        if attribute.name in ("perm", "pads") and list(attribute.ints) != list(attribute.ints)[::-1]:
            attribute.ints.reverse()
            return node.name
    return None


def _other_weight(graph, node, rng):
    held = {tensor.name: tensor for tensor in graph.initializer}
    held |= {each.output[0]: each.attribute[0].t for each in graph.node if each.op_type == "Constant"}
    for tensor in (held[name] for name in node.input if name in held and held[name].data_type == 1):
        values = numpy_helper.to_array(tensor).copy()
        if values.size and np.isfinite(values).all() and abs(values).max() < 1e6:
            values.flat[rng.integers(values.size)] += 1
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
            return node.name
    return None


def _computed(graph):
    return [node.output[0] for node in graph.node if node.op_type not in ("Constant", "Identity")]


def _inserted(graph, node, rng):
    if not node.input or node.input[0] not in _computed(graph):
        return None
    graph.node.append(helper.make_node(rng.choice(["Abs", "Relu", "Neg"]), node.input[:1], ["new"], "new"))
    node.input[0] = "new"
    return "new"


def _removed(graph, node, rng):
    is_output = node.output[0] in {value.name for value in graph.output}
    if node.op_type not in (*_UNARY, "Cast", "Transpose") or is_output or node.input[0] not in _computed(graph):
        return None
    for reader in graph.node:
        reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
    name = node.name
    graph.node.remove(node)
    return name


def _swapped(graph, node, rng):
    if node.op_type not in ("Sub", "Div") or node.input[0] == node.input[1]:
        return None
    node.input.reverse()
    return node.name


def _rewired(graph, node, rng):
    """To an earlier result of another op, so that it is no twin of the present one."""
    nodes = list(graph.node)
    sources = {each.output[0]: each.op_type for each in nodes[: nodes.index(node)] if each.op_type in _BINARY}
    present = next((each.op_type for each in nodes if node.input and node.input[0] in each.output), "Constant")
    if present in ("Constant", "Identity") or not (others := [name for name, op in sources.items() if op != present]):
        return None
    node.input[0] = rng.choice(others)
    return node.name


EDITS = (_other_op, _other_attribute, _other_weight, _inserted, _removed, _swapped, _rewired)
