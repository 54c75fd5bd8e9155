"""What the families cost: folding BatchNorms into 2 GB of external weights, and searching a model with 5,000 norms.

Usage: python families.py   (Linux; needs 5 GB in the temporary folder)
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from files import ROUNDS, compare

TIMED = (
    "import normviz, sys, time; t = time.perf_counter(); review = normviz.load(sys.argv[1], families=sys.argv[2]); "
    "print(time.perf_counter() - t)"
)


def build(statement):
    """Build a model in a process of its own, since a child's peak memory starts at that of its parent."""
    script = f"import onnx, pathlib, synthetic; {statement}"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        large, many = Path(folder, "batch-norms.onnx"), Path(folder, "norms.onnx")
        build(f"synthetic.save_batch_norms(pathlib.Path({str(large)!r}), 2)")
        compare(large, ["cp", "normviz --families weights"])
        build(f"onnx.save(synthetic.chains(5000, ['N', 8, 'H', 'W'], 4, filler=14), {str(many)!r})")
        commands = {families: [sys.executable, "-c", TIMED, many, families] for families in ("norms", "all")}
        rounds = [
            {name: float(subprocess.check_output(each)) for name, each in commands.items()} for _ in range(ROUNDS)
        ]
        for name in commands:
            print(
                f"| 5,000 norms in 100,000 nodes | families={name!r} | {median(each[name] for each in rounds):.2f} s |"
            )
