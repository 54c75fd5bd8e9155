"""Verify all folds of each model, and audit it if it is of float16, with the time and the peak memory.

Usage: python verdicts.py MODEL...   (Linux. NAME.npz beside NAME.onnx or NAME_float16.onnx holds real inputs)
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def command(*words):
    """What it prints, and its seconds and megabytes. The worker's peak counts, as the larger of the two processes."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "normviz", *words], stdout=subprocess.PIPE, text=True)
    printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return printed, f"{time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 1e3:,.0f} MB"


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
