"""This checkout beside the release ca71c35, in turns and in one run.

Usage: python release.py [VAE UNET]   (needs git, and Linux for the memory figures)
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RELEASE = "ca71c35"
ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 3


# Each of these runs in a process of its own, under either version, and gives some figures by name.


def timed(action):
    began = time.perf_counter()
    result = action()
    return result, time.perf_counter() - began


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def find(normviz, path):
    review, finding = timed(lambda: normviz.load(path))
    _, switching = timed(lambda: (setattr(review, "target", "ort-cpu"), review.matches))
    return {"find, s": finding, "change the target, s": switching}


def accept_singly(normviz, path):
    review = normviz.load(path)
    matches, before = review.matches, resident_megabytes()
    _, seconds = timed(lambda: [review.accept(match) for match in matches])
    return {"single accepts, s": seconds, "single accepts, MB": resident_megabytes() - before}


def write_functions(normviz, path):
    review = normviz.load(path)
    review.accept_all()
    before = resident_megabytes()
    _model, seconds = timed(review.model)
    return {"model(), s": seconds, "model(), MB": resident_megabytes() - before}


def fold(normviz, path):
    with tempfile.TemporaryDirectory() as folder:
        os.sync()
        return {"fold, s": timed(lambda: normviz.fold(path, Path(folder, "out.onnx")))[1]}


def compare(subject, case, path, release, rounds=ROUNDS):
    def run(tree):
        command, environment = [sys.executable, __file__, "--run", case.__name__, path], {"PYTHONPATH": str(tree)}
        return json.loads(subprocess.check_output(command, env=os.environ | environment))

    samples = [(run(release), run(ROOT)) for _ in range(rounds)]
    for name in samples[0][0]:
        old, new = (median(figures[name] for figures in side) for side in zip(*samples, strict=True))
        print(f"| {subject} | {name} | {old:,.2f} | {new:,.2f} | {new / old:.3f} |", flush=True)


def main(big_models):
    import onnx
    from synthetic import chains, function_calls, layer_norms

    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "normviz"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

        def on(subject, case, model, rounds=ROUNDS):
            onnx.save(model, path := Path(folder, "model.onnx"))
            compare(subject, case, path, folder, rounds)

        print(f"| Model | Figure | {RELEASE} | Now | Ratio |")
        for path in big_models:
            compare(Path(path).name, fold, path, folder, rounds=7)
        on("5,000 GroupNorms", find, chains(5000, ["N", 8, "H", "W"], 4, filler=2))
        on("5,000 LayerNorms", find, layer_norms(5000))
        for count in (1000, 10_000):
            on(f"{count:,} GroupNorms", accept_singly, chains(count, ["N", 8, "H", "W"], 4), rounds=1)
        for count in (300, 3000):
            on(f"{count:,} calls", write_functions, function_calls(count), rounds=1)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        import normviz

        print(json.dumps(globals()[sys.argv[2]](normviz, sys.argv[3])))
    else:
        main(sys.argv[1:])
