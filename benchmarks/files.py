"""Time and peak memory of whole processes that read a model and write it again.

Usage: python files.py VAE UNET   (needs onnxslim, onnxsim and onnxscript beside normviz; Linux)
"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from processes import build, run

ROUNDS = 5
PRELUDE = "import sys; source, output, external = sys.argv[1], sys.argv[2], sys.argv[3] == 'True'; "
SAVE = "onnx.save(model, output, save_as_external_data=external)"
TARGETS = ("normviz --target ort-cuda", "normviz --target portable --max-opset 13")
SCRIPTS = {
    "onnx-graphsurgeon": (
        f"import onnx, onnx_graphsurgeon as gs; model = gs.export_onnx(gs.import_onnx(onnx.load(source))); {SAVE}"
    ),
    "onnxslim": "import onnxslim; onnxslim.slim(source, output)",
    "onnxsim": f"import onnx, onnxsim; model, _ = onnxsim.simplify(source); {SAVE}",
    "onnxscript": (
        "import onnx_ir as ir; from onnxscript import optimizer; "
        "model = ir.load(source); optimizer.optimize(model); ir.save(model, output)"
    ),
}


def command(tool, source, folder):
    files, output = list(source.parent.glob(f"{source.name}*")), folder / "out.onnx"
    if tool == "cp":
        return ["cp", *files, folder]
    if tool.startswith("normviz"):
        return [Path(sys.executable).with_name("normviz"), "fold", source, "-o", output, *tool.split()[1:]]
    return [sys.executable, "-c", PRELUDE + SCRIPTS[tool], source, output, str(len(files) > 1)]


def measure(tool, source):
    """Seconds and megabytes. The source is in the page cache, and earlier writes have reached the disk."""
    with tempfile.TemporaryDirectory() as folder:
        os.sync()
        return run(*command(tool, source, Path(folder)))[:2]


def compare(source, tools):
    measure("cp", source)
    rounds = [[measure(tool, source) for tool in tools] for _ in range(ROUNDS)]
    for tool, samples in zip(tools, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = zip(*samples, strict=True)
        print(f"| {source.name} | {tool} | {median(seconds):.2f} s | {max(megabytes):,.0f} MB |", flush=True)


if __name__ == "__main__":
    vae, unet = map(Path, sys.argv[1:])
    compare(vae, ["cp", "normviz", *SCRIPTS])
    compare(unet, ["cp", "normviz", *TARGETS, "onnx-graphsurgeon"])
    with tempfile.TemporaryDirectory() as scratch:
        inline = Path(scratch, "inline.onnx")
        build(f"synthetic.save_inline({str(inline)!r}, 1.5)")
        compare(inline, ["cp", "normviz"])
