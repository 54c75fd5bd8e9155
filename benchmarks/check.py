"""Find a fault that is planted in one node, with normviz and with Polygraphy, beside the cost of one plain run.

Usage: python check.py MODEL INPUTS.npz   (Linux, with Polygraphy installed)

The faulty provider is the tests' stand-in: the CPU, with the result of the model's middle Softmax 2% too large.
"""

import json
import os
import sys
from pathlib import Path

import onnx
from processes import measure

ONE_RUN = """import numpy as np, onnxruntime as ort, sys
ort.InferenceSession(sys.argv[1]).run(None, dict(np.load(sys.argv[2])))"""

POLYGRAPHY = """import numpy as np, sys
from polygraphy import constants
from polygraphy.backend.onnx import BytesFromOnnx, modify_outputs, onnx_from_path
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, SimpleCompareFunc
from polygraphy.logger import G_LOGGER
G_LOGGER.module_severity = G_LOGGER.CRITICAL
np.seterr(all="ignore")
marked = BytesFromOnnx(lambda: modify_outputs(onnx_from_path(sys.argv[1]), outputs=constants.MARK_ALL))
runners = [OnnxrtRunner(SessionFromOnnx(marked, [name]), name) for name in ("cpu", "standin")]
results = Comparator.run(runners, [dict(np.load(sys.argv[2]))])
(accuracy,) = Comparator.compare_accuracy(results, compare_func=SimpleCompareFunc(rtol=1e-4, atol=1e-4))
(outputs,) = accuracy["cpu", "standin"]
failed = [name for name, has_passed in outputs.items() if not has_passed]
print(f"{len(failed):,} of {len(outputs):,} tensors differ, the first of them {failed[0]!r}")"""


def main(model, inputs):
    softmaxes = [node for node in onnx.load(model, load_external_data=False).graph.node if node.op_type == "Softmax"]
    faulty = softmaxes[len(softmaxes) // 2]
    print(f"The fault is in {faulty.name!r}, which gives {faulty.output[0]!r}.")
    faults, stand_in = {"factors": {faulty.name: 1.02}}, Path(__file__).parents[1] / "tests/stand_in"
    env = os.environ | {"PYTHONPATH": str(stand_in), "STAND_IN_FAULTS": json.dumps(faults)}
    for name, words in {
        "One run": ["-c", ONE_RUN, model, inputs],
        "normviz check": ["-m", "normviz", "check", model, "--inputs", inputs, "--provider", "standin"],
        "Polygraphy": ["-c", POLYGRAPHY, model, inputs],
    }.items():
        print(f"| {name} | {' | '.join(measure(words, env=env))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
