"""With this folder on PYTHONPATH, ONNX Runtime offers a provider "StandIn" that is the CPU with planted faults.

The variable STAND_IN_FAULTS holds them as JSON:

    factors     By the name or the op of a node, what its first result is multiplied by. It must be of float32.
    optimized   Whether that happens only in a session with optimizations on.
    refuses     The name of a node that it cannot load.
"""

import json
import os

NAME, CPU = "StandInExecutionProvider", "CPUExecutionProvider"


def with_faults(content, factors):
    import onnx

    model = onnx.load_from_string(content)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if (factor := factors.get(node.name, factors.get(node.op_type))) is not None:
            result = node.output[0]
            node.output[0] = f"{result} before the fault"
            model.graph.initializer.append(onnx.helper.make_tensor(f"{result} fault", 1, [], [factor]))
            nodes.append(onnx.helper.make_node("Mul", [node.output[0], f"{result} fault"], [result]))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def install(faults):
    import onnxruntime as ort

    class Session(ort.InferenceSession):
        def __init__(self, content, sess_options=None, providers=None, **more):
            self.is_stand_in = NAME in (providers or ())
            level = (sess_options or ort.SessionOptions()).graph_optimization_level
            is_optimized = level != ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            if self.is_stand_in and (is_optimized or not faults.get("optimized")):
                model = with_faults(content, faults.get("factors", {}))
                if any(node.name == faults.get("refuses") for node in model.graph.node):
                    raise RuntimeError("The stand-in cannot compile this graph")
                content = model.SerializeToString()
            super().__init__(content, sess_options, [CPU], **more)

        def get_providers(self):
            return [NAME, CPU] if self.is_stand_in else [CPU]

    ort.InferenceSession = Session
    ort.get_available_providers = ort.get_all_providers = lambda: [NAME, CPU]


if "STAND_IN_FAULTS" in os.environ:
    install(json.loads(os.environ["STAND_IN_FAULTS"]))
