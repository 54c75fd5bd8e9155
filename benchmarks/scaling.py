"""How the time to fold grows with the number of nodes, at one match for every 20.

Usage: python scaling.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx
from synthetic import chains

TIMED = (
    "import normviz, sys, time; t = time.perf_counter(); normviz.fold(*sys.argv[1:]); print(time.perf_counter() - t)"
)

if __name__ == "__main__":
    times = []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx")
        for nodes in (10_000, 100_000):
            onnx.save(chains(nodes // 20, ["N", 8, "H", "W"], 4, filler=14), source)
            command = [sys.executable, "-c", TIMED, source, Path(folder, "out.onnx")]
            times.append(median(float(subprocess.check_output(command)) for _ in range(3)))
            print(f"{nodes:,} nodes: {times[-1]:.2f} s, without Python's start and the imports")
    print(f"ratio: {times[1] / times[0]:.1f}")
