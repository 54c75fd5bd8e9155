"""Turn the flags for measuring into options and a job."""

import argparse
from collections.abc import Sequence

from normviz.errors import NormvizError
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job
from normviz.review.progress import on_terminal

FLAGS = ("provider", "python", "inputs", "value", "dim", "tolerance")


def job_of(args: argparse.Namespace) -> Job:
    return Job(args.python, args.timeout, on_terminal)


def options_of(args: argparse.Namespace, providers: str | Sequence[str] | None, *, speed: bool) -> Options:
    tolerance = getattr(args, "tolerance", None)
    return Options(args.inputs, providers, tolerance, args.seed, speed, dict(args.dim or ()), dict(args.value or ()))


def require_unset(args: argparse.Namespace, flags: Sequence[str], when: str) -> None:
    for name in flags:
        if getattr(args, name) is not None:
            raise NormvizError(f"--{name} has no effect {when}.")
