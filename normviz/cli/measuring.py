"""Turn the flags for measuring into options and a job."""

import argparse
from collections.abc import Sequence

from normviz.cli.terminal import progress
from normviz.errors import NormvizError
from normviz.files.arrays import load_npz
from normviz.files.paths import user_path
from normviz.measure.inputs.given import Inputs
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job

FLAGS = ("provider", "python", "inputs", "value", "dim", "tolerance")


def job_of(args: argparse.Namespace) -> Job:
    return Job(args.python, args.timeout, progress)


def options_of(args: argparse.Namespace, providers: str | Sequence[str] | None, *, speed: bool) -> Options:
    tolerance = getattr(args, "tolerance", None)
    return Options(_inputs(args), providers, tolerance, args.seed, speed, dict(args.dim or ()))


def require_unset(args: argparse.Namespace, flags: Sequence[str], when: str) -> None:
    for name in flags:
        if getattr(args, name) is not None:
            raise NormvizError(f"--{name} has no effect {when}.")


def _inputs(args: argparse.Namespace) -> Inputs | None:
    """A --value holds in each sample."""
    if not args.value:
        return list(args.inputs) if args.inputs else None
    return [sample | dict(args.value) for sample in [load_npz(user_path(path)) for path in args.inputs or ()] or [{}]]
