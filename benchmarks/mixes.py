"""The error, size and time of the recommended mix of a float and a quantized model, beside those of the two.

Usage: python mixes.py FOLDER   (the folder that make_pretrained.py has written)

normviz is given the first real input, or the first three. The errors are measured here, in plain ONNX Runtime, on the
first and on the last three.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime as ort
from onnxruntime import quantization

import normviz

ROUNDS, WORST, GIVEN = 60, 6, 3


def quantize_dynamic(source, result, samples):
    quantization.quantize_dynamic(source, result)


def quantize_static(source, result, samples):
    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(source, result, Reader(), activation_type=quantization.QuantType.QUInt8)


CASES = {"minilm": (quantize_dynamic, 0.08), "t5": (quantize_dynamic, 0.1), "resnet50": (quantize_static, 0.1)}
"""The quantizer and the tolerance for each model."""


def session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(path, options)


def errors(running, samples, wanted):
    """The relative L2 error of the first output on each sample."""
    outputs = (running.run(None, sample)[0] for sample in samples)
    return [np.linalg.norm(new - old) / np.linalg.norm(old) for new, old in zip(outputs, wanted, strict=True)]


def milliseconds(sessions, sample):
    """The median time of each session. They take turns, so that a change in the machine's speed meets them all."""
    times = [[] for _ in sessions]
    for _ in range(ROUNDS):
        for running, own in zip(sessions, times, strict=True):
            began = time.perf_counter()
            running.run(None, sample)
            own.append(1e3 * (time.perf_counter() - began))
    return [median(each) for each in times]


def models_of(source, quantized, samples, tolerance, scratch):
    """The file of each model of the table, by its title."""
    began = time.perf_counter()
    review = normviz.load(source, changes=quantized, families=[])
    ranked = review.rank(inputs=samples[0])
    print(f"\n{source.stem}: {len(ranked)} regions, found and ranked in {time.perf_counter() - began:.1f} s")
    review.accept(*ranked[WORST:])
    files = {
        "Float": source,
        "Fully quantized": quantized,
        f"The {WORST} worst in float": review.save(scratch / "0.onnx"),
    }
    review.undo()
    for count in (1, GIVEN):
        began = time.perf_counter()
        review.recommend(inputs=samples[:count], tolerance=tolerance)
        print(f"{review.mix.headline}, in {time.perf_counter() - began:.0f} s")
        files[f"Recommended on {count}: {review.mix.taken} changes"] = review.save(scratch / f"{count}.onnx")
    return files


def measure(source, quantize, tolerance, scratch):
    samples = [dict(np.load(path)) for path in sorted(source.parent.glob(f"{source.stem}.?.npz"))]
    quantize(source, quantized := scratch / f"{source.stem}.int8.onnx", samples)
    files = models_of(source, quantized, samples, tolerance, scratch)
    sessions = [session(path) for path in files.values()]
    wanted = [sessions[0].run(None, sample)[0] for sample in samples]
    for (title, path), running, took in zip(files.items(), sessions, milliseconds(sessions, samples[0]), strict=True):
        found = errors(running, samples, wanted)
        given, others = found[0], found[GIVEN:]
        figures = f"{given:.3f}", f"{min(others):.3f} to {max(others):.3f}", f"{path.stat().st_size / 1e6:.1f} MB"
        print("", title, *figures, f"{took:.1f} ms |", sep=" | ")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name, settings in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(sys.argv[1], f"{name}.onnx"), *settings, Path(folder))
