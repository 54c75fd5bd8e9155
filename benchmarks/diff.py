"""Time and peak memory of a diff, and how its time grows with the number of nodes.

Usage: python diff.py UNET UNET_FLOAT16   (Linux)
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROUNDS = 5
TIMED = """import normviz, sys, time
began = time.perf_counter()
repr(normviz.diff(*sys.argv[1:]))
print(time.perf_counter() - began)"""
# In a process of its own, since a child's peak memory starts at that of its parent.
BUILD = """import onnx, sys, synthetic
onnx.save(synthetic.chains(int(sys.argv[1]), ['N', 8, 'H', 'W'], 4, filler=14), sys.argv[2])"""


def normviz(*words):
    """Seconds and megabytes of one whole process, and what it printed."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "normviz", *words], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) > 1:
        raise RuntimeError(f"normviz {words[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1e3, printed


def measure_unet(unet, half, folder):
    folded = folder / "unet.onnx"
    normviz("fold", unet, "-o", folded)
    for name, other in (("its folded self", folded), ("its float16 export", half)):
        seconds, megabytes, printed = zip(*(normviz("diff", unet, other) for _ in range(ROUNDS)), strict=True)
        print(f"Against {name}: {median(seconds):.1f} s, {max(megabytes):.0f} MB; {printed[0].splitlines()[-2]}")


def measure_growth(folder):
    """The two sizes take turns, so that a change in the machine's speed meets both."""
    pairs = {nodes: (folder / f"{nodes}.onnx", folder / f"{nodes}.folded.onnx") for nodes in (10_000, 100_000)}
    for nodes, (source, folded) in pairs.items():
        subprocess.run([sys.executable, "-c", BUILD, str(nodes // 20), source], cwd=Path(__file__).parent, check=True)
        normviz("fold", source, "-o", folded)
    ratios = []
    for _ in range(ROUNDS):
        small, large = (float(subprocess.check_output([sys.executable, "-c", TIMED, *pair])) for pair in pairs.values())
        ratios.append(large / small)
        print(f"10,000 and 100,000 nodes against their folded selves: {small:.1f} and {large:.1f} s, without imports")
    print(f"ratio: {median(ratios):.1f}, from {min(ratios):.1f} to {max(ratios):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure_unet(*sys.argv[1:], Path(scratch))
        measure_growth(Path(scratch))
