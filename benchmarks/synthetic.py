"""Models that the benchmarks build for themselves."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import set_external_data


def chains(count, shape, groups, dtype=np.float32, filler=0):
    """`count` GroupNorms in a row as PyTorch exports them, each followed by `filler` other nodes."""
    rng, per_channel = np.random.default_rng(0), (shape[1], 1, 1)
    weights = {"split": np.array([0, groups, -1]), "ones": np.ones(groups, dtype), "zeros": np.zeros(groups, dtype)}
    weights["kernel"] = np.ones((shape[1], 1, 1, 1), dtype)
    nodes, x = [], "x"

    def add(op, *inputs, **attributes):
        name = f"/block.{k // 50}/norm.{k}/{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [f"{name}_output"], name, **attributes))
        return nodes[-1].output[0]

    for k in range(count):
        weights |= {f"{name}{k}": rng.uniform(0.5, 1.5, per_channel).astype(dtype) for name in ("gamma", "beta")}
        core = add(
            "Reshape", add("InstanceNormalization", add("Reshape", x, "split"), "ones", "zeros"), add("Shape", x)
        )
        x = add("Add", add("Mul", core, f"gamma{k}"), f"beta{k}")
        for step in range(filler):
            x = add("Conv", x, "kernel", group=shape[1]) if step % 2 else add("Relu", x)
    return model(nodes, shape, dtype, weights)


def model(nodes, shape, dtype, weights):
    """From the input "x" to the last node's output, which has the same shape."""
    kind, used = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), {name for node in nodes for name in node.input}
    x, y = (helper.make_tensor_value_info(name, kind, shape) for name in ("x", nodes[-1].output[0]))
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items() if name in used]
    graph = helper.make_graph(nodes, "benchmark", [x], [y], stored)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def save_inline(path, gigabytes):
    """One chain, and MatMuls whose weights of 100 MB each are inside the file."""
    proto = chains(1, [1, 8, 1, 5000], 4)
    x = proto.graph.output[0].name
    for k in range(round(gigabytes * 10)):
        proto.graph.initializer.append(numpy_helper.from_array(np.full((5000, 5000), 1e-4, np.float32), f"w{k}"))
        proto.graph.node.append(helper.make_node("MatMul", [x, f"w{k}"], [x := f"y{k}"]))
    proto.graph.output[0].name = x
    onnx.save(proto, path)


def save_batch_norms(path, gigabytes):
    """Convs and MatMuls with a BatchNorm after each, and one before each MatMul. The weights are in `path`.data."""
    rng, width, nodes, stored = np.random.default_rng(0), 4096, [], []
    block = rng.standard_normal(width * width, np.float32) / 64

    def add(op, x, *arrays):
        name = f"/layer.{len(nodes)}/{op}"
        for k, array in enumerate(arrays):
            tensor = numpy_helper.from_array(array, f"{name}.{k}")
            set_external_data(tensor, f"{path.name}.data", file.tell(), file.write(tensor.raw_data))
            tensor.ClearField("raw_data")
            stored.append(onnx.TensorProto.FromString(tensor.SerializeToString()))
        nodes.append(helper.make_node(op, [x, *(f"{name}.{k}" for k in range(len(arrays)))], [f"{name}_output"], name))
        return nodes[-1].output[0]

    def batch_norm(x):
        return add("BatchNormalization", x, *rng.uniform(0.5, 1.5, (4, width)).astype(np.float32))

    with path.with_name(f"{path.name}.data").open("wb") as file:
        x, count = "x", round(gigabytes * 1e9 / block.nbytes / 2)
        for _ in range(count):
            x = add("Relu", batch_norm(add("Conv", x, block.reshape(width, width, 1, 1))))
        x = add("Flatten", x)
        for _ in range(count):
            x = add("Relu", batch_norm(add("MatMul", batch_norm(x), block.reshape(width, width))))
    proto = model(nodes, [1, width, 1, 1], np.float32, {})
    del proto.graph.output[0].type.tensor_type.shape.dim[2:]
    proto.graph.initializer.extend(stored)
    onnx.save(proto, path)
