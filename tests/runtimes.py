"""Other versions of ONNX Runtime, each in a Python that an environment variable names, and a provider with faults."""

import json
import multiprocessing
import os
import pickle
import subprocess
import tempfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from pathlib import Path
from unittest.mock import patch

import run_models

OLDEST = {11: "NORMVIZ_ORT10_PYTHON", 13: "NORMVIZ_ORT16_PYTHON", 17: "NORMVIZ_ORT112_PYTHON"}
"""By opset, the variable for the oldest runtime that loads it: 1.0, 1.6 and 1.12."""


def stand_in(**faults):
    """Inside this context, workers have the provider "standin". `stand_in/sitecustomize.py` explains the faults."""
    return patch.dict(
        os.environ, PYTHONPATH=str(Path(__file__).with_name("stand_in")), STAND_IN_FAULTS=json.dumps(faults)
    )


def run_all(python, jobs):
    """For each pair of a model and its inputs, the outputs or the message of the error.

    One process runs them all. If a model kills it, another goes on from the next model.
    """
    with tempfile.TemporaryDirectory() as folder:
        sent, results = Path(folder, "jobs"), []
        sent.write_bytes(
            pickle.dumps([(each.SerializeToString(), run_models.packed(feeds)) for each, feeds in jobs], 4)
        )
        while len(results) < len(jobs):
            received = Path(folder, f"from_{len(results)}")
            command = [python, run_models.__file__, sent, received, str(len(results))]
            process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            assert received.exists(), process.stderr
            results += _results_in(received)
            results += [f"The runtime died with status {process.returncode}."] * (len(results) < len(jobs))
    return results


def _results_in(path):
    with path.open("rb") as file:
        while file.peek(1):
            result = pickle.load(file)
            yield result if isinstance(result, str) else run_models.unpacked(result)


@cache
def _spare_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def takes(model, feeds):
    """Whether this runtime runs the model on these inputs. Some empty tensors kill it, so another process tries."""
    try:
        result = (
            _spare_process().submit(run_models.outputs, model.SerializeToString(), run_models.packed(feeds)).result()
        )
    except BrokenProcessPool:
        _spare_process.cache_clear()
        return False
    return not isinstance(result, str)
