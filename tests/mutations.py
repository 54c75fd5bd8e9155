"""A Hypothesis strategy for chains with a small change: some are still norms, and others only look so."""

import ml_dtypes
import numpy as np
import onnx
from graphs import MIN_FIRST, clamp, lrn
from hypothesis import assume
from hypothesis import strategies as st
from onnx import helper
from spellings import norms

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "float64": np.float64}
SWAPS = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum"],
    ["Sqrt", "Reciprocal", "Neg", "Abs", "Relu"],
    ["ReduceMean", "ReduceMax", "ReduceL2", "ReduceL1", "ReduceSumSquare"],
]
LRN_EDITS = [
    [],
    [("Mul(x, x)", "Pow(x, two)")],
    [("Add(", "Sum(")],
    [("Pow(shifted, p)", "Sqrt(shifted)")],
    [("y = Div(x, divisor)", "inverse = Reciprocal(divisor) y = Mul(inverse, x)")],
    [
        ("pooled =", "z = Pad(planes, pads) pooled ="),
        (", pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1>(planes", ">(z"),
    ],
]
CLIP_EDITS = [
    [],
    [("Max(x, low)", "Relu(x)")],
    MIN_FIRST,
]


@st.composite
def chains(draw, family, type_name):
    """bfloat16 is cast to float32 for the arithmetic, since ONNX Runtime has no other way to run it on a CPU."""
    dtype = np.float32 if type_name == "bfloat16" else TYPES[type_name]
    typed = {"kind": {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype], "dtype": dtype}
    if family == "LRN":
        constants = {"two": 2.0, "pads": [0, 0, 1, 0, 0] * 2, "opset": draw(st.sampled_from([13, 17]))}
        model = lrn(*draw(st.sampled_from(LRN_EDITS)), **typed, **constants)
    elif family == "Clip":
        model = clamp(*draw(st.sampled_from(CLIP_EDITS)), **typed, opset=draw(st.sampled_from([8, 9, 11, 13, 17])))
    else:
        model = draw(norms([dtype]))[0]
    if type_name == "bfloat16":
        assume(model.opset_import[0].version >= 13)
        for name in ("x", model.graph.output[0].name):
            mutant = Mutant(draw, model)
            mutant.follow(name, lambda t, m=mutant: m.add("Cast", m.add("Cast", t, to=16), to=1))
    return model


@st.composite
def mutants(draw, family, type_name):
    mutant = Mutant(draw, draw(chains(family, type_name)))
    for _ in range(mutant.pick([1, 1, 2])):
        getattr(mutant, mutant.pick(Mutant.CHANGES))()
    for output in mutant.graph.output:
        output.type.tensor_type.ClearField("shape")
    return mutant.model


class Mutant:
    """Each of `CHANGES` edits the model in place."""

    CHANGES = (
        *("swap_op", "rewire", "reverse_inputs", "change_attribute", "change_constant", "add_reader", "store_shape"),
        *("insert_cast_like", "insert_if", "insert_einsum", "insert_squeeze", "insert_vendor_op", "insert_factors"),
    )

    def __init__(self, draw, model):
        self.draw, self.model, self.graph, self.opset = draw, model, model.graph, model.opset_import[0].version
        self.nodes = []
        inferred = onnx.shape_inference.infer_shapes(model).graph
        values = (*inferred.input, *inferred.value_info, *inferred.output)
        self.types = {v.name: v.type.tensor_type for v in values if v.type.tensor_type.elem_type in (1, 10, 11)}

    def pick(self, options):
        assume(options)
        return self.draw(st.sampled_from(list(options)))

    # Changes to what is there

    def swap_op(self):
        node = self.pick([node for node in self.graph.node if any(node.op_type in family for family in SWAPS)])
        node.op_type = self.pick(next(family for family in SWAPS if node.op_type in family))

    def rewire(self):
        position = self.pick([k for k, node in enumerate(self.graph.node) if node.input])
        node, earlier = self.graph.node[position], [each.output[0] for each in self.graph.node[:position]]
        node.input[self.pick(range(len(node.input)))] = self.pick(["x", *earlier])

    def reverse_inputs(self):
        self.pick([node for node in self.graph.node if len(node.input) > 1]).input.reverse()

    def change_attribute(self):
        ints = self.pick([attribute.ints for node in self.graph.node for attribute in node.attribute if attribute.ints])
        ints[self.pick(range(len(ints)))] += self.pick([-1, 1])

    def change_constant(self):
        tensor = self.pick([tensor for tensor in self.graph.initializer if tensor.data_type != onnx.TensorProto.BOOL])
        value = onnx.numpy_helper.to_array(tensor)
        changes = [value + 1, value * 2, -value, value * 0, value[..., None], value[None], value.T, np.roll(value, 1)]
        if value.dtype.kind == "f":
            changes += [value * 0 + np.finfo(value.dtype).tiny, value * 0 + np.finfo(value.dtype).max ** 0.25]
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(self.pick(changes), value.dtype), tensor.name))

    # New nodes

    def add_reader(self):
        name = self.tensor()
        result = self.add(self.pick(["Identity", "Reciprocal", "Tanh"]), name)
        self.graph.node.append(self.nodes.pop())
        if self.pick([True, False]):
            self.graph.output.append(helper.make_tensor_value_info(result, self.types[name].elem_type, None))

    def store_shape(self):
        """After an op that hides the shape, a record that is true at one size at most."""
        name = self.tensor()
        dims = [dim.dim_value or self.pick([1, 3, "same"]) for dim in self.types[name].shape.dim]
        hiding = self.pick([lambda t: self.add("Squeeze", t), lambda t: self.vendor("Gelu", t)])
        hidden = self.follow(name, hiding)
        dims = [size for size in dims if size != 1] if self.pick([True, False]) else dims
        self.graph.value_info.append(helper.make_tensor_value_info(hidden, self.types[name].elem_type, dims))

    def insert_cast_like(self):
        assume(self.opset >= 15)
        name, order = self.tensor(), self.pick([1, -1])
        self.follow(name, lambda t: self.add("CastLike", *[t, self.other(name)][::order]))

    def insert_if(self):
        def branch(source):
            result = helper.make_tensor_value_info(self.new_name(), self.types[name].elem_type, None)
            return helper.make_graph([helper.make_node("Identity", [source], [result.name])], "branch", [], [result])

        name, condition = self.tensor(), self.constant(self.pick([True, False]))
        self.follow(
            name, lambda t: self.add("If", condition, then_branch=branch(t), else_branch=branch(self.other(name)))
        )

    def insert_einsum(self):
        assume(self.opset >= 12)
        name = self.tensor()
        letters, order = "abcdefgh"[: len(self.types[name].shape.dim)], self.pick([1, -1])
        ones = self.constant(np.ones([1] * len(letters)), like=name)
        self.follow(name, lambda t: self.add("Einsum", *[ones, t][::order], equation=f"{letters},{letters}->{letters}"))

    def insert_squeeze(self):
        def with_axes(op, t):
            return self.add(op, t, self.constant([0])) if self.opset >= 13 else self.add(op, t, axes=[0])

        def there_and_back(t):
            return with_axes("Squeeze", with_axes("Unsqueeze", t))

        self.follow(self.tensor(), self.pick([there_and_back, lambda t: self.add("Squeeze", t)]))

    def insert_vendor_op(self):
        self.follow(self.tensor(), lambda t: self.vendor(self.pick(["Gelu", "FastGelu", "QuickGelu"]), t))

    def insert_factors(self):
        def scale(t):
            for _ in range(count):
                t = self.add("Mul", t, self.constant(factor, like=name))
            return t

        name, count, factor = self.tensor(), self.pick([1, 12]), self.pick([1, 1 - 2**-11, 1 + 2**-10])
        self.follow(name, scale)

    # What those are made of

    def tensor(self):
        """The input more often than the others, since a node before the chain leaves it a norm."""
        return self.pick(["x", self.pick(self.types)])

    def other(self, name):
        """Another tensor of the same type that is there by then."""
        return self.add("Neg", self.add("Cast", "x", to=self.types[name].elem_type))

    def follow(self, name, write):
        """Give the readers of a tensor what `write` makes of it."""
        result = write(name)
        for node in self.graph.node:
            node.input[:] = [result if each == name else each for each in node.input]
        for output in self.graph.output:
            output.name = result if output.name == name else output.name
        position = next((k + 1 for k, node in enumerate(self.graph.node) if name in node.output), 0)
        while self.nodes:
            self.graph.node.insert(position, self.nodes.pop())
        self.types[result] = self.types[name]
        return result

    def add(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [self.new_name()], **attributes))
        return self.nodes[-1].output[0]

    def vendor(self, op, x):
        if "com.microsoft" not in {entry.domain for entry in self.model.opset_import}:
            self.model.opset_import.add(domain="com.microsoft", version=1)
        return self.add(op, x, domain="com.microsoft")

    def constant(self, value, like=None):
        dtype = helper.tensor_dtype_to_np_dtype(self.types[like].elem_type) if like else None
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value, dtype), self.new_name()))
        return self.graph.initializer[-1].name

    def new_name(self):
        self.model.model_version += 1
        return f"new{self.model.model_version}"
