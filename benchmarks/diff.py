"""Time and peak memory of a diff, and how its time grows with the number of nodes.

Usage: python diff.py UNET UNET_FLOAT16   (Linux)
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from files import ROUNDS
from processes import build_norms, normviz, seconds_of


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
        build_norms(nodes // 20, source)
        normviz("fold", source, "-o", folded)
    ratios = []
    for _ in range(ROUNDS):
        small, large = (seconds_of("repr(normviz.diff(*args))", *pair) for pair in pairs.values())
        ratios.append(large / small)
        print(f"10,000 and 100,000 nodes against their folded selves: {small:.1f} and {large:.1f} s, without imports")
    print(f"ratio: {median(ratios):.1f}, from {min(ratios):.1f} to {max(ratios):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure_unet(*sys.argv[1:], Path(scratch))
        measure_growth(Path(scratch))
