"""Full sets of inputs, found by trying them on the original."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Scope
from normviz.measure.inputs.cache import cache_of, continued
from normviz.measure.inputs.given import read_inputs
from normviz.measure.inputs.sizes import Choice, Sizes
from normviz.measure.inputs.values import Style, Values
from normviz.measure.options import Options
from normviz.measure.running.runtime import Feeds, RunError

MAX_ELEMENTS = 1 << 28
"""The largest input that is filled at random."""

_CHOICES = (Choice(), Choice(batch=2), *(Choice(length=size) for size in (16, 32, 64, 224, 256, 1, 1024, 16000)))
_MAX_GUESSED = 1 << 22
"""Sizes that the graph did not suggest are tried only up to this many elements."""


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    """Such as "your inputs" or "a batch of 2"."""
    feeds: Feeds
    inputs: Mapping[str, str]
    """What each input is, in words."""


RunModel = Callable[[Feeds], Feeds]

Trial = tuple[Sample, Feeds]
"""With the original's outputs."""


class Sampler:
    """`first_step` runs the model in float32, to fill a cache. `others` are further models that take the inputs too."""

    def __init__(self, main: Scope, options: Options, first_step: RunModel, others: Sequence[Scope] = ()) -> None:
        self._main, self._first_step, self._others, self._seed = main, first_step, others, options.seed
        self._given = read_inputs(options.inputs, main)
        self._sizes = Sizes(main, options.dims or {}, others)
        self.is_chosen = any(self._given) or bool(options.dims)
        """Whether the user has said anything about the inputs."""
        self.is_given = all(name in each for each in self._given for name in main.required)
        self.fingerprint = _fingerprint(self._given, options) if self.is_chosen else ""
        self.notes: list[str] = []

    def trials(self, run: RunModel, *, varied: bool) -> list[Trial]:
        """One for each of the user's samples. `varied` adds others, in which what is generated differs in kind."""
        trials = []
        for number, given in enumerate(self._given, 1):
            name = f"your sample {number}" if len(self._given) > 1 else "your inputs"
            choice, (sample, outputs) = self._first(run, given, name)
            trials.append((replace(sample, name=name) if given else sample, outputs))
        if varied and len(trials) == 1 and not self.is_given:
            trials += self._further(run, choice, trials[0])
        return trials

    def _first(self, run: RunModel, given: Feeds, whose: str) -> tuple[Choice, Trial]:
        errors: list[RunError] = []
        attempts = ((choice, style) for style in (Style.ORDINARY, Style.CAUTIOUS) for choice in _CHOICES)
        for choice, sample in self._distinct(given, attempts):
            try:
                return choice, (sample, run(sample.feeds))
            except RunError as error:
                errors.append(error)
        raise RunError(self._failure(errors[0], given, whose))

    def _failure(self, error: RunError, given: Feeds, whose: str) -> str:
        if not (missing := [f"'{name}'" for name in self._main.required if name not in given]):
            return f"The original model fails on {whose}: {error}."
        supply = f"{', '.join(missing[:6])}{' and the others' if missing[6:] else ''} with inputs= or --inputs FILE.npz"
        if self.is_chosen:
            yours = whose if given else "your sizes"
            return f"The original model fails on {yours} ({error}). Check those, or supply {supply}."
        return (
            f"The original model fails on generated inputs ({error}). "
            f"Supply {supply}, or their sizes with dims= or --dim NAME=N."
        )

    def _further(self, run: RunModel, choice: Choice, first: Trial) -> Iterator[Trial]:
        batched = choice._replace(batch=2)
        wanted = {Style.PADDED: [batched._replace(is_longer=True), batched, choice], Style.SMALL: [choice]}
        if has_nan(first[1]):
            wanted[Style.CAUTIOUS] = [choice]
        for style, choices in wanted.items():
            failures: dict[str, RunError] = {}
            for _, sample in self._distinct(self._given[0], ((each, style) for each in choices)):
                try:
                    yield sample, run(sample.feeds)
                    failures.pop(sample.name, None)
                    break
                except RunError as error:
                    failures[sample.name] = error
            self.notes += [
                f"The original fails on {name} ({error}), so that was left out." for name, error in failures.items()
            ]

    def _distinct(self, given: Feeds, attempts: Iterable[tuple[Choice, Style]]) -> Iterator[tuple[Choice, Sample]]:
        """A sample for each attempt that is of other sizes or values than the earlier ones, and not too large."""
        missing, seen = [name for name in self._main.required if name not in given], []
        for choice, style in attempts:
            shapes = self._sizes.shapes(choice, {name: array.shape for name, array in given.items() if array.ndim})
            self._require_known(missing, shapes)
            limit = _MAX_GUESSED if choice.length else MAX_ELEMENTS
            too_large = [name for name in missing if math.prod(shapes[name]) > limit]
            if too_large and (choice, style) == (_CHOICES[0], Style.ORDINARY):
                name = too_large[0]
                raise RunError(f"The input '{name}' {list(shapes[name])} is too large to make up. Supply it.")
            if not too_large and (key := (shapes, style if missing else None)) not in seen:
                seen.append(key)
                yield choice, self._with_own_cache(self._sample(given, shapes, choice, style), given, choice)

    def _with_own_cache(self, sample: Sample, given: Feeds, choice: Choice) -> Sample:
        if not (cache := cache_of(self._main, (name for name in sample.feeds if name not in given))):
            return sample
        shapes = self._sizes.before_the_cache(choice, {name: array.shape for name, array in sample.feeds.items()})
        try:
            outputs = self._first_step(self._sample({}, shapes, choice, Style.ORDINARY).feeds)
        except RunError:
            return sample
        own = {name: self._fit_for_all(name, array) for name, array in continued(sample.feeds, cache, outputs)}
        inputs = {name: f"{array.dtype.name} {list(array.shape)}, from a first step" for name, array in own.items()}
        return Sample(sample.name, {**sample.feeds, **own}, {**sample.inputs, **inputs})

    def _require_known(self, names: Iterable[str], shapes: Mapping[str, tuple[int, ...]]) -> None:
        for name in names:
            dtype = self._main.fact(name).dtype
            if name not in shapes or not (dtype in FLOATS or 0 < dtype <= TensorProto.UINT64):
                raise RunError(f"The model does not say what its input '{name}' is. Supply it with inputs=.")

    def _sample(self, given: Feeds, shapes: Mapping[str, tuple[int, ...]], choice: Choice, style: Style) -> Sample:
        values = Values(self._main, shapes, style, self._seed)
        feeds = {name: np.broadcast_to(array, shapes.get(name, array.shape)) for name, array in given.items()}
        feeds |= {name: self._fit_for_all(name, values.of(name)) for name in shapes if name not in given}
        inputs = {name: _described(array, None if name in given else self._seed) for name, array in feeds.items()}
        has_batch = shapes != self._sizes.shapes(choice._replace(batch=1), {k: shapes[k] for k in given if k in shapes})
        names = {
            Style.ORDINARY: "ordinary values",
            Style.PADDED: "a batch of 2" if has_batch else "a second set",
            Style.SMALL: "small values" if any(self._main.fact(k).dtype in FLOATS for k in feeds) else "other values",
            Style.CAUTIOUS: "positive values",
        }
        return Sample(names[style], feeds, inputs)

    def _fit_for_all(self, name: str, array: Array) -> Array:
        """Rounded to each model's type, so that all get the same numbers."""
        for dtype in (other.fact(name).dtype for other in self._others):
            if dtype in FLOATS:
                array = array.astype(numpy_type(dtype)).astype(array.dtype)
        return array


def has_nan(outputs: Feeds) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in outputs.values())


def _described(array: Array, seed: int | None) -> str:
    """Without a seed it is the user's."""
    if seed is None:
        values = "yours"
    elif array.dtype.kind == "U" or not array.size:
        values = "generated"
    elif array.min() == array.max():
        values = f"all {str(array.flat[0]).lower()}" if array.dtype == bool else f"all {float(array.flat[0]):.3g}"
    elif array.dtype.kind in "biu":
        values = f"{array.min()} to {array.max()}, seed {seed}"
    else:
        values = f"{'normal' if array.min() < 0 else 'positive'}, seed {seed}"
    return f"{array.dtype.name} {list(array.shape)}, {values}"


def _fingerprint(given: Sequence[Feeds], options: Options) -> str:
    digest = sha256(repr(sorted((options.dims or {}).items())).encode())
    for name, array in (entry for sample in given for entry in sorted(sample.items())):
        digest.update(repr((name, array.shape)).encode() + array.tobytes())
    return digest.hexdigest()
