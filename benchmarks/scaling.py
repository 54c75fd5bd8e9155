"""How the time to fold grows with the number of nodes, at one match for every 20.

Usage: python scaling.py
"""

import tempfile
from pathlib import Path
from statistics import median

from processes import build_norms, seconds_of

if __name__ == "__main__":
    times = []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx")
        for nodes in (10_000, 100_000):
            build_norms(nodes // 20, source)
            times.append(median(seconds_of("normviz.fold(*args)", source, Path(folder, "out.onnx")) for _ in range(3)))
            print(f"{nodes:,} nodes: {times[-1]:.2f} s, without Python's start and the imports")
    print(f"ratio: {times[1] / times[0]:.1f}")
