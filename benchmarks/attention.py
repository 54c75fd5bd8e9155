"""Time transformers on the CPU as exported, as normviz recommends them, and as onnxscript fuses them.

Usage: python attention.py FOLDER [NAME...]   (needs onnxscript; FOLDER is that of make_transformers.py)

All versions of a model run in turns on one thread of plain ONNX Runtime, with its optimizations on. A share is the
median over the rounds of the time divided by the export's in that round. Each peak memory is of a process of its own.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx_ir
import onnxruntime
from onnxscript.rewriter.ort_fusions import optimize_for_ort
from processes import measure

import normviz

TOKENS = 384
LONG = {"dinov2": (8, 0), "whisper": (4, 0), "distilbert": (8, 512), "flan": (1, 2048), "smollm2": (1, 2048)}
"""The batch size and the number of tokens at which memory is measured. The first two models have a fixed length."""
SESSIONS, SECONDS, LEAST_ROUNDS = 8, 10, 4
"""Two sessions of one file can differ by 3% for as long as they live, so each version gets several."""
RUN_ONCE = (
    "import numpy, onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))"
)


def resized(inputs, batch, tokens):
    """The first sample, repeated to this batch size. A text is repeated to this length, and has no padding."""
    if "attention_mask" in inputs:
        ids = np.resize(inputs["input_ids"][0][inputs["attention_mask"][0] == 1], (1, tokens))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return {name: array[:1].repeat(batch, 0) for name, array in inputs.items()}


def recommended(source, output, inputs):
    review = normviz.load(source, "ort-cpu", families="all")
    accepted = review.recommend(inputs=inputs)
    review.save(output)
    return ", ".join(f"{count} {kind}" for kind, count in Counter(match.kind for match in accepted).items())


def folded(source, output, form):
    review = normviz.load(source, "ort-cpu", families="all")
    for match in review:
        if form and match.kind == "Attention":
            review.accept(match, form=form)
    review.accept_all()
    review.save(output)


def fused_by_onnxscript(source, output):
    model, counts = optimize_for_ort(onnx_ir.load(source))
    onnx_ir.save(model, output, external_data=f"{output.name}.data")
    return f"{counts['sdpa']} attentions"


def times(paths, inputs, rng):
    """The seconds of each model in each round, and the first output of each. Every round has another order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions = {k: onnxruntime.InferenceSession(paths[k], options) for k in rng.permutation(len(paths))}
    outputs = [sessions[k].run(None, inputs)[0] for k in range(len(paths))]
    for session in sessions.values():  # The second run plans the memory.
        session.run(None, inputs)
    rounds, began = [], time.perf_counter()
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() - began < SECONDS:
        rounds.append(np.zeros(len(sessions)))
        for k in rng.permutation(len(sessions)):
            start = time.perf_counter()
            sessions[k].run(None, inputs)
            rounds[-1][k] = time.perf_counter() - start
    return np.array(rounds), outputs


def compare(source, scratch):
    given = dict(np.load(source.with_suffix(".npz")))
    inputs, long = resized(given, 1, TOKENS), scratch / "long.npz"
    np.savez(long, **resized(given, *LONG[source.stem]))
    best, every, bare, peer = (scratch / f"{name}.onnx" for name in ("best", "every", "bare", "peer"))
    folded(source, every, None)
    folded(source, bare, "native")
    versions = {
        "The export": source,
        "A copy of it": source,
        f"normviz, recommended: {recommended(source, best, inputs)}": best,
        "normviz, every fold": every,
        "The same with the bare Attention op": bare,
        f"onnxscript: {fused_by_onnxscript(source, peer)}": peer,
    }
    rng = np.random.default_rng(0)
    runs = [times(list(versions.values()), inputs, rng) for _ in range(SESSIONS)]
    seconds, outputs = np.concatenate([each for each, _ in runs]), runs[0][1]
    for k, (label, path) in enumerate(versions.items()):
        share, error = (
            np.median(seconds[:, k] / seconds[:, 0]),
            abs(outputs[k] - outputs[0]).max() / abs(outputs[0]).max(),
        )
        milliseconds, memory = np.median(seconds[:, k]) * 1e3, measure(["-c", RUN_ONCE, path, long])[1]
        print(
            f"| {source.stem} | {label} | {milliseconds:.0f} ms | {share:.3f} | {error:.0e} | {memory} |",
            flush=True,
        )


if __name__ == "__main__":
    print("| Model | Version | Time | Share | Difference | Peak memory |\n" + "|---" * 6 + "|")
    for name in sys.argv[2:] or LONG:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(sys.argv[1], f"{name}.onnx"), Path(folder))
