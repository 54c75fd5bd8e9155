"""Time the float16 VAE and UNet on a GPU: as exported, under each target, and after ONNX Runtime's own optimizer.

Usage: python gpu.py FOLDER [--python GPU_PYTHON] [--provider cuda] [--size 64] [--only vae]

FOLDER is that of make_models.py. Each model runs in turns with the export, by the method of `normviz.compare`. Errors
are relative, against the float32 export. Each target is timed with the norms alone and with all families, and the
optimizer, which needs sympy, without and with its attention fusions.
"""

import argparse
import itertools
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

import normviz
from normviz.targets import TARGETS

OPTIMIZER = "ONNX Runtime's optimizer"
GOALS = {"vae": "0.50", "unet": "0.75, and 0.55 with all families"}
"""For `ort-cuda` on an H100, with an error of at most twice the export's."""
FAMILIES = ("norms", "all")


def inputs_for(name, size):
    normal = np.random.default_rng(0).standard_normal
    if name == "vae":
        return {"latent": normal((1, 4, size, size))}
    return {"sample": normal((2, 4, size, size)), "timestep": np.full(2, 10.0), "context": normal((2, 77, 768))}


def optimize(name, families, source, output):
    """The optimizer raises on a float16 file, so it gets the float32 one, and converts that afterwards."""
    options = FusionOptions(name)
    options.enable_attention = families == "all"
    model = optimize_model(str(source), name, optimization_options=options, opt_level=0)
    model.convert_float_to_float16(keep_io_types=False)
    model.save_model_to_file(str(output), use_external_data_format=True)


def write(label, families, name, single, half, output):
    """Write one contender, and return the seconds that it took."""
    start = time.perf_counter()
    if label == OPTIMIZER:
        optimize(name, families, single, output)
    else:
        normviz.fold(half, output, label, families=families)
    return time.perf_counter() - start


def contenders(name, single, half):
    """Yield each one's label, file and time to write. The optimizer takes minutes, so it works in the background."""
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as pool:
        optimized, folded = {each: Path(scratch, f"{each}.onnx") for each in FAMILIES}, Path(scratch, "folded.onnx")
        optimizing = {
            each: pool.submit(write, OPTIMIZER, each, name, single, half, optimized[each]) for each in FAMILIES
        }
        for target, families in itertools.product(TARGETS, FAMILIES):
            yield f"{target}, {families}", folded, write(target, families, name, single, half, folded)
        for families in FAMILIES:
            yield f"{OPTIMIZER}, {families}", optimized[families], optimizing[families].result()


def measure(name, folder, size, **where):
    single, half = folder / f"{name}.onnx", folder / f"{name}_float16.onnx"
    # With this tolerance no difference is looked into, which would take further runs on the CPU.
    options = {"inputs": inputs_for(name, size), "tolerance": float("inf"), **where}

    def error_of(path):
        found = normviz.compare(single, path, speed=False, **options)
        return found.outputs[0].relative_error if found.outputs else float("nan")

    export_error = error_of(half)
    print(f"\n{name}: the export's error is {export_error:.2g}; the goal for ort-cuda is {GOALS[name]}")
    print(
        "| Model | Written in | Time | Of the export's | 99% interval | Error | Of the export's |\n" + "|---" * 7 + "|"
    )
    for label, path, written in contenders(name, single, half):
        found, error = normviz.compare(half, path, **options), error_of(path)
        times = f"not timed: {found.runs[0].failure or 'it has no kernels here'} | |"
        if timing := found.timing:
            times = f"{timing.after * 1e3:.1f} ms | {timing.ratio:.2f} | {timing.low:.2f} to {timing.high:.2f}"
        print(f"| {label} | {written:.1f} s | {times} | {error:.2g} | {error / export_error:.1f} |", flush=True)
        if label.startswith("ort-cuda") and timing:
            kernels = (
                f"{each.count} {each.op} {each.seconds * 1e3:.1f}" for each in found.runs[0].kernels["after"][:8]
            )
            profile = f"Its kernels, in ms: {', '.join(kernels)}. {found.runs[0].fallbacks} fell back to the CPU."
            print(f"| | {profile} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", help="one with onnxruntime-gpu, if this has none")
    parser.add_argument("--provider", default="cuda", help="cpu tries the script out")
    parser.add_argument("--size", type=int, default=64, help="of the latent")
    parser.add_argument("--only", choices=list(GOALS))
    args = parser.parse_args()
    for name in [args.only] if args.only else GOALS:
        measure(name, args.folder, args.size, providers=args.provider, python=args.python)
