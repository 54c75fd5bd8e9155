"""The time and the memory of whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Ran(NamedTuple):
    seconds: float
    megabytes: float
    """The peak memory of the process, or of the largest one that it has started."""
    printed: str


def run(*command, worst_status=0):
    """Run a command, and raise if its exit status is above `worst_status`."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if not 0 <= os.waitstatus_to_exitcode(status) <= worst_status:
        raise RuntimeError(f"This command failed: {command}")
    return Ran(time.perf_counter() - began, usage.ru_maxrss / 1e3, printed)


def normviz(*words):
    return run(sys.executable, "-m", "normviz", *words, worst_status=1)


def build(statement):
    """Build a model in a process of its own, since a child's peak memory starts at that of its parent."""
    script = f"import onnx, pathlib, synthetic; {statement}"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


def build_norms(count, path):
    """Build a model with so many GroupNorms, and 20 nodes for each."""
    build(f"onnx.save(synthetic.chains({count}, ['N', 8, 'H', 'W'], 4, filler=14), {str(path)!r})")


def seconds_of(call, *arguments):
    """The time of one call in a new process, without Python's start and the imports. `args` are the arguments."""
    script = f"import normviz, sys, time; args = sys.argv[1:]; t = time.perf_counter(); kept = {call}; "
    return float(run(sys.executable, "-c", f"{script}print(time.perf_counter() - t)", *arguments).printed)


def measure(words, python=sys.executable, env=None):
    """Its seconds, the peak of the summed memory of all its processes, and the last line that it prints."""
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([python, *words], stdout=output, stderr=subprocess.STDOUT, env=env)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.02)
        output.seek(0)
        last = "".join(output.read().splitlines()[-1:])
    return f"{time.perf_counter() - began:.0f} s", f"{peak / 1e6:,.0f} MB", last
