"""What the families cost: folding BatchNorms into 2 GB of external weights, and searching a model with 5,000 norms.

Usage: python families.py   (Linux; needs 5 GB in the temporary folder)
"""

import tempfile
from pathlib import Path
from statistics import median

from files import ROUNDS, compare
from processes import build, build_norms, seconds_of

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        large, many = Path(folder, "batch-norms.onnx"), Path(folder, "norms.onnx")
        build(f"synthetic.save_batch_norms(pathlib.Path({str(large)!r}), 2)")
        compare(large, ["cp", "normviz --families weights"])
        build_norms(5000, many)
        names, call = ("norms", "all"), "normviz.load(args[0], families=args[1])"
        rounds = [{name: seconds_of(call, many, name) for name in names} for _ in range(ROUNDS)]
        for name in names:
            print(
                f"| 5,000 norms in 100,000 nodes | families={name!r} | {median(each[name] for each in rounds):.2f} s |"
            )
