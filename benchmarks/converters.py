"""Convert models to float16 with normviz, with ONNX Runtime's converter and with NVIDIA's AutoCast, in one run.

Usage: python converters.py MODEL... [--given MODEL...] [--large MODEL] [--peers PYTHON]

NAME.npz beside NAME.onnx holds the real inputs on which each result is judged. AutoCast is always calibrated on those,
and normviz gets them only for the models after --given. The peers need nvidia-modelopt and sympy. The large model is
converted by normviz alone, and then once more from its decisions.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import onnx
from processes import measure

import normviz

NORMVIZ = """import normviz, sys
source, output, *inputs = sys.argv[1:]
review = normviz.fold(source, output, precision="float16", inputs=inputs or None)
review.save_decisions(f"{output}.json")
print(review.conversion)"""

PEERS = {
    "ONNX Runtime": """import onnx, sys
from onnxruntime.transformers.onnx_model import OnnxModel
model = OnnxModel(onnx.load(sys.argv[1]))
model.convert_float_to_float16(use_symbolic_shape_infer=False)
model.save_model_to_file(sys.argv[2])""",
    "AutoCast": """import onnx, sys
from modelopt.onnx.autocast import convert_to_mixed_precision
onnx.save(convert_to_mixed_precision(sys.argv[1], keep_io_types=True, calibration_data=sys.argv[3]), sys.argv[2])""",
}


def share_in_float16(path):
    """The share of the float weights that compute in float16. One that a Cast widens again does not."""
    graph = onnx.load(path, load_external_data=False).graph
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    widened = {node.input[0] for node in graph.node if node.op_type == "Cast" and node.attribute[-1].i == single}
    sizes = {each.name: math.prod(each.dims) for each in graph.initializer if each.data_type in (half, single)}
    halved = (each.name for each in graph.initializer if each.data_type == half and each.name not in widened)
    return sum(map(sizes.get, halved)) / sum(sizes.values())


def error(source, result):
    """The largest relative error on the real inputs, with float16 rounding or in a default session."""
    try:
        found = normviz.compare(source, result, inputs=source.with_suffix(".npz"), providers="cpu", speed=False)
    except normviz.NormvizError as refusal:
        return str(refusal)
    return f"{found.difference:.2g}"


def compare(source, peers, *, is_given):
    inputs = source.with_suffix(".npz")
    tools = {"normviz": (NORMVIZ, sys.executable, [inputs] * is_given)}
    tools |= {name: (script, peers, [inputs]) for name, script in PEERS.items()}
    for name, (script, python, given) in tools.items():
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder, "half.onnx")
            seconds, memory, last = measure(["-c", script, source, result, *given], python)
            figures = f"{error(source, result)} | {share_in_float16(result):.1%}" if result.exists() else last
            print(f"| {source.stem} | {name} | {figures} | {seconds} | {memory} |", flush=True)


def convert_and_replay(source):
    with tempfile.TemporaryDirectory() as folder:
        first, again = Path(folder, "first.onnx"), Path(folder, "again.onnx")
        for name, words in {
            "converted": ["-c", NORMVIZ, source, first],
            "from its decisions": ["-m", "normviz", "fold", source, "-o", again, "--decisions", f"{first}.json"],
        }.items():
            print(f"| {source.stem} | {name} | {' | '.join(measure(words))} |", flush=True)
        print(f"{share_in_float16(again):.1%} of its weights are in float16.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--given", nargs="+", type=Path, default=[])
    parser.add_argument("--large", type=Path)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    args = parser.parse_args()
    for model in (*args.models, *args.given):
        compare(model, args.peers, is_given=model in args.given)
    if args.large:
        convert_and_replay(args.large)
