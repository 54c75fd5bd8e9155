"""Verify all folds of each model, and audit it if it is of float16, with the time and the peak memory.

Usage: python verdicts.py MODEL...   (Linux. NAME.npz beside NAME.onnx or NAME_float16.onnx holds real inputs)
"""

import json
import sys
import tempfile
from pathlib import Path

from processes import normviz


def command(*words):
    ran = normviz(*words)
    return ran.printed, f"{ran.seconds:.0f} s, {ran.megabytes:,.0f} MB"


def verify(model, flags):
    with tempfile.TemporaryDirectory() as folder:
        printed, cost = command("fold", model, "-o", Path(folder, "out.onnx"), "--verify", *flags)
    return f"{printed.splitlines()[-1]} | {cost}"


def audit(model, flags):
    printed, cost = command("audit", model, "--json", *flags)
    found = json.loads(printed)
    return f"{len(found['findings'])} findings | {found['error']} | {found['error_after']} | {cost}"


for model in map(Path, sys.argv[1:]):
    real = model.with_name(f"{model.stem.removesuffix('_float16')}.npz")
    for inputs, flags in (("real", ["--inputs", real]), ("generated", []))[0 if real.exists() else 1 :]:
        for job in (audit, verify) if model.stem.endswith("_float16") else (verify,):
            print(f"| {model.stem} | {inputs} | {job(model, flags)} |", flush=True)
