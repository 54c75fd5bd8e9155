"""The time and the memory of a Python process together with those that it starts."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil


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
