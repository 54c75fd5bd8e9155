"""One session that runs the first model of a diff with any choice of the second model's regions.

Loading a model takes far longer than running it. So the results of each region pass through an If, whose one branch
has the second model's nodes and whose other hands on the first model's tensors. An extra input chooses the branch.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper

from normviz.align import Changes
from normviz.align.copying import UncopyableError
from normviz.align.mixing import lowest_opset, patches_for
from normviz.align.swaps import Swap
from normviz.files.messages import copy_of
from normviz.graph.edit import Edit, edited
from normviz.graph.index import Node
from normviz.graph.liveness import ScopedName
from normviz.graph.passes import apply_passes
from normviz.graph.passes.raising import Raising
from normviz.graph.patch import Patch
from normviz.graph.writer import Tensor, Writer
from normviz.measure.metrics import difference
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.variant import Variant

_SWITCHES = "normviz regions"


class Switchboard:
    """Measures choices among the regions whose indices are `places`, while it is open in a `with` block.

    Opening it raises a `RunError` if the runtime cannot load one of those regions. `precision` is passed on to
    `difference`.
    """

    def __init__(
        self, runtime: Runtime, changes: Changes, places: Collection[int], provider: str, precision: str
    ) -> None:
        self._precision = precision
        swaps = {f"normviz swap {k}.{n}": (k, swap) for k in places for n, swap in enumerate(changes.regions[k].swaps)}
        subject = _subject(changes, {flag: swap for flag, (_, swap) in swaps.items()})
        run = Run.exact(provider, subject)
        self._count = len(changes.regions) or 1
        variant = _Switched(subject, run, {flag: place for flag, (place, _) in swaps.items()}, self._count)
        self._session = Session(runtime, subject, run, variant.whole())
        self._trials: list[tuple[Feeds, Feeds]] = []

    def add(self, *samples: Feeds) -> None:
        """Measure on these sets of inputs too, from now on."""
        for sample in samples:
            if not any(all(np.array_equal(sample[name], known[name]) for name in known) for known, _ in self._trials):
                self._trials.append((sample, self._session.run(sample)))

    def error(self, taken: Collection[int]) -> float:
        """The largest error of any output with just these regions taken. It is infinite if the model then fails."""
        switches, errors = {_SWITCHES: np.isin(np.arange(self._count), list(taken))}, [0.0]
        for sample, expected in self._trials:
            try:
                actual = self._session.run({**sample, **switches})
            except RunError:
                return math.inf
            parts = {**expected, **actual}
            errors += [difference(name, expected.get(name), actual.get(name), self._precision).error for name in parts]
        return max(errors)

    def __enter__(self) -> Self:
        self._session.__enter__()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._session.__exit__(kind, error, trace)


class _Switched(Variant):
    """A variant in which each of the constants `flags` is replaced by its region's element of an optional input."""

    def __init__(self, subject: Subject, run: Run, flags: Mapping[str, int], count: int) -> None:
        super().__init__(subject, run)
        self._flags, self._switches = flags, self.add_setting(_SWITCHES, np.zeros(count, bool))

    def on_tensor(self, writer: Writer, place: ScopedName, tensor: Tensor) -> Tensor:
        if (region := self._flags.get(place[1])) is None:
            return tensor
        return writer.node("Gather", self._switches, writer.constant(region, onnx.TensorProto.INT64))


def _subject(changes: Changes, swaps: Mapping[str, Swap]) -> Subject:
    """The first model with an If after the node of each swap. The keys of `swaps` are the names of the conditions."""
    first = changes.first
    opset = max(first.main.opset, lowest_opset(swaps.values()))
    passes = [Raising(opset)] if opset > first.main.opset else []
    converted = apply_passes(first, passes, Edit({}))
    try:
        forks = {
            swap.node: _fork(changes, flag, swap, opset, converted.patches.get(swap.node))
            for flag, swap in swaps.items()
        }
    except UncopyableError as error:
        raise RunError(str(error)) from None
    proto = edited(first, replace(converted, patches={**converted.patches, **forks}))
    subject = Subject(replace(first.model, proto=proto))
    subject.seeds = _seeds(subject, swaps, Subject(first.model, first.main).seeds)
    return subject


def _fork(changes: Changes, flag: str, swap: Swap, opset: int, converted: Patch | None) -> Patch:
    """The swap's node, or its conversion to the opset, and an If that chooses between its results and the swap's."""
    names = {link.first[1]: f"{flag} {link.first[1]}" for link in swap.gives}
    old = converted or Patch([swap.node.proto])
    nodes = list(map(copy_of, old.nodes))
    for node in nodes:
        node.output[:] = [names.get(name, name) for name in node.output]
    (new,) = patches_for(changes, [swap], opset).values()
    given = [name for name in names if name in new.writes]
    outputs = [onnx.ValueInfoProto(name=name) for name in given]
    passing = [helper.make_node("Identity", [names[name]], [name]) for name in names]
    branches: dict[str, Any] = {
        "then_branch": helper.make_graph(new.nodes, "taken", [], outputs, new.constants),
        "else_branch": helper.make_graph([each for each in passing if each.output[0] in given], "left", [], outputs),
    }
    nodes.append(helper.make_node("Constant", [], [flag], value=onnx.numpy_helper.from_array(np.array(False))))
    nodes.append(helper.make_node("If", [flag], given, **branches))
    return Patch([*nodes, *(each for each in passing if each.output[0] not in given)], old.constants, new.domains)


def _seeds(subject: Subject, swaps: Mapping[str, Swap], originals: Mapping[Node, int]) -> dict[Node, int]:
    """Seeds for the random ops, such that an op that a swap adds draws the same numbers as the op that it replaces."""
    seeds = dict(subject.seeds)
    forks = [node for node in subject.main.walk() if node.op == "If" and node.input(0) in swaps]
    seeds |= zip((node for node in subject.seeds if not node.lies_within(forks)), originals.values(), strict=False)
    for fork in forks if seeds else ():
        new = (node for node in fork.bodies["then_branch"].walk() if node in seeds)
        seeds |= zip(new, filter(None, map(originals.get, swaps[fork.input(0)].before)), strict=False)
    return seeds
