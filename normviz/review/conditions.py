"""The inputs and settings that a measurement depends on, as a value that can be compared and shown to the user."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from normviz.files.paths import user_path
from normviz.measure.options import OneSample, Options, listed
from normviz.render.numbers import counted, short


class _File(NamedTuple):
    """The identity of a file of inputs: its path, with a stamp that changes whenever the file is written.

    The stamp holds the inode and the ctime too, since a copy can keep the size and the time of modification.
    """

    path: Path
    stamp: tuple[tuple[int, ...], ...]

    @classmethod
    def at(cls, path: Path) -> Self:
        """The identity of the file at this path. A folder of test data is stamped by its .pb files."""
        files = sorted([*path.glob("*.pb"), *path.glob("test_data_set_*/*.pb")]) if path.is_dir() else [path]
        stats = (file.stat() for file in files if file.is_file())
        return cls(path, tuple((each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats))


@dataclass(frozen=True)
class Conditions:
    """The inputs, sizes, seed and tolerance of a measurement. A result made under other conditions is out of date."""

    samples: tuple[Hashable, ...]
    dims: tuple[tuple[str, int], ...]
    seed: int
    tolerance: float | None
    inputs: str = field(compare=False)
    """A few words that name the inputs for the user, such as "latent.npz"."""

    @classmethod
    def of(cls, options: Options) -> Self:
        samples = [*listed(options.inputs), *([options.values] if options.values else [])]
        dims = tuple(sorted((options.dims or {}).items()))
        names = [_name(sample) for sample in listed(options.inputs)] or [
            "given values" if options.values else "generated inputs"
        ]
        inputs = names[0] if len(names) == 1 else counted(len(names), "given sample")
        return cls(tuple(map(identity, samples)), dims, options.seed, options.tolerance, inputs)

    @property
    def of_one_model(self) -> Self:
        """These conditions without the tolerance, for a measurement that has no use for one, such as an audit."""
        return replace(self, tolerance=None)

    def refreshed(self) -> Self:
        """These conditions with the stamp of each file of inputs read again from disk."""
        samples = (_File.at(each.path) if isinstance(each, _File) else each for each in self.samples)
        return replace(self, samples=tuple(samples))

    def __str__(self) -> str:
        inputs = self.inputs if self == self.refreshed() else f"an earlier version of {self.inputs}"
        parts = [inputs, *(f"{name}={size}" for name, size in self.dims)]
        if self.seed:
            parts.append(f"seed {self.seed}")
        if self.tolerance is not None:
            parts.append(f"tolerance {short(self.tolerance)}")
        return ", ".join(parts)


def _name(sample: OneSample) -> str:
    return user_path(sample).name if isinstance(sample, str | os.PathLike) else "given arrays"


def identity(sample: OneSample) -> Hashable:
    """A value that changes whenever a sample does: a stamp for a file, or a digest for arrays.

    An invalid sample is not reported here. The measurement that reads it says what is wrong.
    """
    if isinstance(sample, str | os.PathLike):
        return _File.at(user_path(sample))
    digest = sha256()
    for name, value in sample.items() if isinstance(sample, Mapping) else ():
        is_array = isinstance(value, np.ndarray)
        digest.update(repr((name, getattr(value, "shape", None), None if is_array else value)).encode())
        digest.update(np.asarray(value).tobytes() if is_array else b"")
    return digest.digest()
