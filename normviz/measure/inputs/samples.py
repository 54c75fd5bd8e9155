"""Complete sets of inputs for a model, which are found by trying candidates on the original model."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

import numpy as np
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Scope
from normviz.measure.inputs.cache import cache_of, continued
from normviz.measure.inputs.given import read_inputs
from normviz.measure.inputs.pictures import is_picture
from normviz.measure.inputs.sizes import Choice, Sizes
from normviz.measure.inputs.tables import lookups
from normviz.measure.inputs.values import Values, is_mask
from normviz.measure.inputs.variations import CAUTIOUS, ORDINARY, PADDINGS, Style, Variation
from normviz.measure.options import Options
from normviz.measure.running.run import IN_FLOAT32
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject

MAX_ELEMENTS = 1 << 28
"""The most elements that a generated input may have."""

_CHOICES = (Choice(), Choice(batch=2), *(Choice(length=size) for size in (16, 32, 64, 224, 256, 1, 1024, 16000)))
"""The sizes that are tried for the first sample, in this order, until the model runs."""
_MAX_GUESSED = 1 << 22
"""Sizes that the graph did not suggest are tried only up to this many elements."""
_WITH_IDS = 48
"""The length of a sequence that is to hold chosen token ids.

It is also the longest sequence that is tried on a model with a ConvTranspose, which may turn it into minutes of audio.
"""
_MAX_SETS_WITH_IDS = 8

InputShapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Sample:
    """One complete set of inputs for a model."""

    name: str
    """The sample's name in messages, such as "your inputs" or "a batch of 2"."""
    feeds: Feeds
    inputs: Mapping[str, str]
    """What each input is, in words."""
    is_unusual: bool = False
    """Whether a sound model may be inaccurate on this sample, so that it counts only if it shows a clear fault."""
    style: Style = Style.ORDINARY


RunModel = Callable[[Feeds], Feeds]

Trial = tuple[Sample, Feeds]
"""A sample with the original's outputs."""


class Sampler:
    """Finds samples on which a model runs: the user's inputs, completed and varied with generated ones.

    `first_step` runs the model in float32, to fill a decoder's cache. `others` are further models that must take the
    same inputs.
    """

    def __init__(self, main: Scope, options: Options, first_step: RunModel, others: Sequence[Scope] = ()) -> None:
        self._main, self._first_step, self._others, self._seed = main, first_step, others, options.seed
        self._given = read_inputs(options.inputs, main, options.values)
        self._sizes = Sizes(main, options.dims or {}, others)
        self._caches: dict[str, Feeds] = {}
        self.is_chosen = any(self._given) or bool(options.dims)
        """Whether the user has given any inputs, values or sizes."""
        self.is_given = all(name in each for each in self._given for name in main.required)
        self.fingerprint = _fingerprint(self._given, options) if self.is_chosen else ""
        self.notes: list[str] = []
        self.too_large: set[str] = set()
        """The names of the variations that were left out for their size alone."""

    def trials(self, run: RunModel, variations: Sequence[Variation] = ()) -> list[Trial]:
        """Find samples on which `run` succeeds, and return each with its outputs.

        There is one for each of the user's samples, or one generated sample. If there is just one and some of its
        inputs are generated, a further sample follows for each variation that adds something.
        """
        trials = []
        for number, given in enumerate(self._given, 1):
            name = f"your sample {number}" if len(self._given) > 1 else "your inputs"
            choice, (sample, outputs) = self._first(run, given, name)
            trials.append((replace(sample, name=name) if given else sample, outputs))
        if variations and len(trials) == 1 and not self.is_given:
            for variation in [*variations, *([CAUTIOUS] if has_nan(outputs) else [])]:
                trials += self._varied(run, choice, variation, trials)
        return trials

    def repadded(self, run: RunModel, sample: Sample) -> list[Trial]:
        """Trials of a sample with its masks padded in each way, except those on which the model fails or gives NaN."""
        shapes, trials = {name: array.shape for name, array in sample.feeds.items()}, []
        masks = [name for name, shape in shapes.items() if math.prod(shape) > 1 and is_mask(self._main, name, shape)]
        for variation in PADDINGS if masks else ():
            values = Values(self._main, shapes, variation, self._seed)
            feeds = {**sample.feeds, **{name: values.of(name) for name in masks}}
            with suppress(RunError):
                trials.append((Sample(variation.name, feeds, sample.inputs, True, variation.style), run(feeds)))
        return [trial for trial in trials if not has_nan(trial[1])]

    def holding(self, name: str, ids: Mapping[str, Sequence[int]]) -> list[Variation]:
        """Variations called `name` whose inputs together hold all these token ids, up to a limit on their number."""
        shapes = self._shapes(Choice(sequence=_WITH_IDS), self._given[0])
        room = {key: math.prod(shapes[key]) or 1 for key in ids if key in shapes and key not in self._given[0]}
        count = min(max((math.ceil(len(ids[key]) / size) for key, size in room.items()), default=0), _MAX_SETS_WITH_IDS)
        return [
            Variation(
                f"{name} {k + 1}" if count > 1 else name,
                sizes=({"sequence": _WITH_IDS}, {}),
                ids={key: ids[key][k * size : (k + 1) * size] for key, size in room.items()},
            )
            for k in range(count)
        ]

    def has_chosen_sizes_of(self, name: str) -> bool:
        """Whether the user has given this input, or all its dynamic sizes."""
        return all(name in each for each in self._given) or self._sizes.are_named(name)

    def _first(self, run: RunModel, given: Feeds, whose: str) -> tuple[Choice, Trial]:
        """Try each choice of sizes for the inputs that `given` lacks, and return the first that runs with its trial."""
        errors: list[RunError] = []
        for variation in (ORDINARY, CAUTIOUS) if self._missing(given) else (ORDINARY,):
            for choice, shapes in self._distinct(given, _CHOICES):
                sample = self._sample(given, shapes, choice, variation)
                try:
                    return choice, (sample, run(sample.feeds))
                except RunError as error:
                    errors.append(error)
        raise RunError(self._failure(errors[0], given, whose))

    def _failure(self, error: RunError, given: Feeds, whose: str) -> str:
        if not (missing := [f"'{name}'" for name in self._missing(given)]):
            return f"The original model fails on {whose}: {error}."
        supply = f"{', '.join(missing[:6])}{' and the others' if missing[6:] else ''} with inputs= or --inputs FILE.npz"
        if self.is_chosen:
            yours = whose if given else "your sizes"
            return f"The original model fails on {yours} ({error}). Check those, or supply {supply}."
        return (
            f"The original model fails on generated inputs ({error}). "
            f"Supply {supply}, or their sizes with dims= or --dim NAME=N."
        )

    def _varied(self, run: RunModel, first: Choice, variation: Variation, earlier: Sequence[Trial]) -> list[Trial]:
        """Try a variation at each of its sizes, and return the first trial that runs, unless it would add nothing."""
        given, failures, found = self._given[0], dict[str, RunError](), []
        choices = (first._replace(**changes) for changes in variation.sizes)
        choices = (each for each in choices if self._is_affordable(each, earlier[0], variation.most_outputs))
        affordable = list(self._distinct(given, choices))
        self.too_large |= set() if affordable else {variation.name}
        for choice, shapes in affordable:
            if not self._adds_anything(variation, shapes, earlier):
                break
            sample = self._sample(given, shapes, choice, variation)
            try:
                found.append((sample, run(sample.feeds)))
                failures.pop(sample.name, None)
                break
            except RunError as error:
                failures[sample.name] = error
        if variation.style in (Style.PADDED, Style.SMALL):  # Many models take no other sizes, or no extreme values.
            self.notes += [
                f"The original fails on {name} ({why}), so that was left out." for name, why in failures.items()
            ]
        return found

    def _is_affordable(self, choice: Choice, first: Trial, most_outputs: int) -> bool:
        """Whether the outputs at these sizes would have at most `most_outputs` elements, judging by the first trial."""
        if not choice.sequence or choice.sequence <= _WITH_IDS:
            return True
        if any(node.op == "ConvTranspose" for node in self._main.nodes):
            return False
        shapes, (sample, outputs) = self._shapes(choice, self._given[0]), first
        growth = max(math.prod(shape) / (sample.feeds[name].size or math.inf) for name, shape in shapes.items())
        return growth * sum(array.size for array in outputs.values()) <= most_outputs

    def _adds_anything(self, variation: Variation, shapes: InputShapes, earlier: Sequence[Trial]) -> bool:
        """Whether a variation at these shapes would give the model anything that the earlier trials have not."""
        missing = self._missing(self._given[0])
        if variation.style in (Style.LEFT_PADDED, Style.ALL_PADDING):
            return any(is_mask(self._main, name, shapes[name]) and math.prod(shapes[name]) > 1 for name in missing)
        if variation.style in (Style.LARGE, Style.BOUNDARY):
            ids = {name for name, _, _ in lookups(self._main)}
            plain = (name for name in missing if name not in ids and not is_mask(self._main, name, shapes[name]))
            return any(self._main.fact(name).dtype in FLOATS or variation.style is Style.LARGE for name in plain)
        if variation.style is Style.ORDINARY and not (variation.ids or variation.fills or variation.draw):
            return all(any(each.feeds[name].shape != shapes[name] for name in missing) for each, _ in earlier)
        return True

    def _distinct(self, given: Feeds, choices: Iterable[Choice]) -> Iterator[tuple[Choice, InputShapes]]:
        """Yield each choice with its input shapes, unless an earlier one gave the same or they are too large."""
        missing, seen = self._missing(given), []
        for choice in choices:
            shapes = self._shapes(choice, given)
            self._require_known(missing, shapes)
            limit = _MAX_GUESSED if choice.length or choice.sequence or choice.steps else MAX_ELEMENTS
            too_large = [name for name in missing if math.prod(shapes[name]) > limit]
            if too_large and choice == _CHOICES[0]:
                name = too_large[0]
                raise RunError(f"The input '{name}' {list(shapes[name])} is too large to generate. Supply it.")
            if not too_large and shapes not in seen:
                seen.append(shapes)
                yield choice, shapes

    def _missing(self, given: Feeds) -> list[str]:
        return [name for name in self._main.required if name not in given]

    def _shapes(self, choice: Choice, given: Feeds) -> InputShapes:
        return self._sizes.shapes(choice, {name: array.shape for name, array in given.items() if array.ndim})

    def _require_known(self, names: Iterable[str], shapes: InputShapes) -> None:
        for name in names:
            dtype = self._main.fact(name).dtype
            if name not in shapes or not (dtype in FLOATS or 0 < dtype <= TensorProto.UINT64):
                raise RunError(f"The model does not say what its input '{name}' is. Supply it with inputs=.")

    def _sample(self, given: Feeds, shapes: InputShapes, choice: Choice, variation: Variation) -> Sample:
        feeds = self._feeds(given, shapes, variation)
        inputs = {name: _described(array, None if name in given else self._seed) for name, array in feeds.items()}
        cache = self._own_cache(feeds, given, choice)
        inputs |= {name: f"{array.dtype.name} {list(array.shape)}, from a first step" for name, array in cache.items()}
        name = variation.name
        if variation.style is Style.PADDED and shapes == self._shapes(choice._replace(batch=1), given):
            name = "a second set"
        elif variation.style is Style.SMALL and not any(self._main.fact(each).dtype in FLOATS for each in feeds):
            name = "a second random input"
        return Sample(name, feeds | cache, inputs, variation.is_unusual, variation.style)

    def _feeds(self, given: Feeds, shapes: InputShapes, variation: Variation) -> dict[str, Array]:
        values = Values(self._main, shapes, variation, self._seed)
        feeds = {name: np.broadcast_to(array, shapes.get(name, array.shape)) for name, array in given.items()}
        return feeds | {name: self._fit_for_all(name, values.of(name)) for name in shapes if name not in given}

    def _own_cache(self, feeds: Feeds, given: Feeds, choice: Choice) -> dict[str, Array]:
        """Values for the inputs that are a decoder's cache, taken from the outputs of a first step of the model."""
        if not (cache := cache_of(self._main, (name for name in feeds if name not in given))):
            return {}
        shapes = self._sizes.before_the_cache(choice, {name: array.shape for name, array in feeds.items()})
        if (key := repr(shapes)) not in self._caches:
            try:
                self._caches[key] = self._first_step(self._feeds({}, shapes, ORDINARY))
            except RunError:
                self._caches[key] = {}
        return {name: self._fit_for_all(name, array) for name, array in continued(feeds, cache, self._caches[key])}

    def _fit_for_all(self, name: str, array: Array) -> Array:
        """Round an input to its float type in each of the other models, so that all models get the same numbers."""
        for dtype in (other.fact(name).dtype for other in self._others):
            if dtype in FLOATS:
                with np.errstate(over="ignore"):
                    array = array.astype(numpy_type(dtype)).astype(array.dtype)
        return array


def sampler_for(runtime: Runtime, subject: Subject, options: Options, *others: Subject) -> Sampler:
    return Sampler(subject.main, options, partial(_run_in_float32, runtime, subject), [each.main for each in others])


def has_nan(outputs: Feeds) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in outputs.values())


def _run_in_float32(runtime: Runtime, subject: Subject, feeds: Feeds) -> Feeds:
    with Session(runtime, subject, IN_FLOAT32) as session:
        return session.run(feeds)


def _described(array: Array, seed: int | None) -> str:
    """Describe an input's type, shape and values in words. A seed of None means that the user gave the input."""
    if seed is None:
        values = "yours"
    elif array.dtype.kind == "U" or not array.size:
        values = "generated"
    elif array.min() == array.max():
        values = f"all {str(array.flat[0]).lower()}" if array.dtype == bool else f"all {float(array.flat[0]):.3g}"
    elif array.dtype.kind in "biu":
        values = f"generated, {array.min()} to {array.max()}, seed {seed}"
    elif is_picture(array.shape) and array.min() < 0:
        values = f"like a picture, seed {seed}"
    else:
        values = f"{'normal' if array.min() < 0 else 'positive'}, seed {seed}"
    return f"{array.dtype.name} {list(array.shape)}, {values}"


def _fingerprint(given: Sequence[Feeds], options: Options) -> str:
    digest = sha256(repr(sorted((options.dims or {}).items())).encode())
    for name, array in (entry for sample in given for entry in sorted(sample.items())):
        digest.update(repr((name, array.shape)).encode() + array.tobytes())
    return digest.hexdigest()
