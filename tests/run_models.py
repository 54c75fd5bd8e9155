"""Run many models on the ONNX Runtime of this Python, which may be as old as 3.7 and has only NumPy beside it.

`runtimes.py` starts this script with a file of jobs, a file for the results, and the number of jobs to pass over.
Arrays travel in NumPy's own format, since its pickles do not load in older versions.
"""

import io
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort


def packed(value):
    if isinstance(value, dict):
        return {name: packed(each) for name, each in value.items()}
    if isinstance(value, list):
        return [packed(each) for each in value]
    file, array = io.BytesIO(), np.asarray(value)
    np.save(file, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return file.getvalue()


def unpacked(value):
    if isinstance(value, dict):
        return {name: unpacked(each) for name, each in value.items()}
    if isinstance(value, list):
        return [unpacked(each) for each in value]
    array = np.load(io.BytesIO(value))
    return array.astype(object) if array.dtype.kind == "U" else array


def outputs(model, feeds):
    """The session has the default optimizations, as a user's does. An error is given as its message."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = ort.InferenceSession(model, options)
        return packed(session.run(None, unpacked(feeds)))
    except Exception as error:
        return str(error)


if __name__ == "__main__":
    jobs, results, done = sys.argv[1:]
    with Path(results).open("ab", buffering=0) as file:
        for job in pickle.loads(Path(jobs).read_bytes())[int(done) :]:
            signal.alarm(5)  # Runtime 1.0 loops for ever on some empty tensors.
            file.write(pickle.dumps(outputs(*job)))
