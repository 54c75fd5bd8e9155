"""Run a stretch of one model on the tensors of another run, and see what that changes.

The *reference* is the run that is taken to be right, and the *candidate* the one in doubt. A *step* is a node of the
candidate that gives a linked tensor, together with the nodes before it that give none. A *stretch* is a range of steps.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.measure.locating.links import Links
from normviz.measure.metrics import difference
from normviz.measure.precision import rounding_of
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds, RunError
from normviz.measure.running.subject import Subject

_MAX_HELD = 1 << 28
"""How many bytes of the reference's tensors are cached, so that its runs need not start from the inputs each time."""


@dataclass(frozen=True)
class Recorded:
    """A reference that consists of tensors computed elsewhere, and so cannot be run again on substituted ones."""

    arrays: Feeds

    def tensors(self, names: Collection[str], given: Feeds) -> dict[str, Array]:
        return {name: self.arrays[name] for name in names}


@dataclass(frozen=True, eq=False)
class Isolated:
    """One stretch of the candidate, run on the reference's tensors. All tensors go by their names in the candidate."""

    subject: Subject
    nodes: list[Node]
    inputs: Feeds
    expected: Feeds
    actual: Feeds
    """The candidate's results. They are empty if it cannot run the stretch."""
    errors: Mapping[str, float]

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0)

    @property
    def computing(self) -> list[Node]:
        """The stretch's nodes, without those that only hold a constant."""
        holding = {node for node in self.nodes if node.op in ("Constant", "Identity") and node.result.constant}
        return [node for node in self.nodes if node not in holding] or self.nodes


class Substitution:
    """Runs stretches of the candidate on the reference's tensors, and the reference on the candidate's.

    It works on one set of inputs, and on those of the candidate's nodes on which `outputs` depend.
    """

    def __init__(
        self,
        reference: ModelRun | Recorded,
        candidate: ModelRun,
        links: Links,
        feeds: Feeds,
        outputs: Collection[str],
        precision: str,
    ) -> None:
        self._reference, self.candidate, self._links = reference, candidate, links
        self._feeds, self._precision = feeds, precision
        nodes = candidate.nodes_between((), outputs)
        self.steps = [node for node in nodes if any(name in links for name in node.outputs)]
        self._step_of = {name: k for k, node in enumerate(self.steps) for name in node.outputs if name in links}
        self._last_use = dict.fromkeys(outputs, len(self.steps))
        """For each tensor, the last step that reads it."""
        for node in reversed(nodes):
            uses = (self._step_of.get(name, self._last_use.get(name, 0)) for name in node.outputs)
            last = max(uses)
            self._last_use |= {name: max(last, self._last_use.get(name, 0)) for name in node.reads}
        self._held: dict[str, Array] = {}

    def isolated(self, stretch: range, only: Collection[str] | None = None) -> Isolated:
        """Run a stretch of the candidate on the reference's tensors.

        Its results are the tensors that later steps read, or just those of them that are in `only`.
        """
        own = (
            name for node in self.steps[stretch.start : stretch.stop] for name in node.outputs if name in self._links
        )
        results = [name for name in only or own if self._last_use.get(name, 0) >= stretch.stop]
        earlier = {name for name, step in self._step_of.items() if step < stretch.start}
        nodes = self.candidate.nodes_between(earlier, results)
        read = dict.fromkeys(name for node in nodes for name in node.reads)
        right = self._of_reference([*(name for name in read if name in earlier), *results])
        inputs = {
            name: right[name] if name in earlier else self._feeds[name]
            for name in read
            if name in earlier or name in self._feeds
        }
        expected = {name: right[name] for name in results}
        try:
            actual = self.candidate.tensors(results, inputs)
        except RunError:
            return Isolated(self.candidate.subject, nodes, inputs, expected, {}, dict.fromkeys(results, math.inf))
        return Isolated(self.candidate.subject, nodes, inputs, expected, actual, self._inner_errors(expected, actual))

    def steps_giving(self, names: Collection[str]) -> range:
        steps = [self._step_of[name] for name in names if name in self._step_of]
        return range(min(steps), max(steps) + 1) if steps else range(0)

    def error_on(self, part: Isolated, inputs: Feeds) -> float:
        """The error of a stretch on other inputs, or 0 if the reference fails on those or gives no finite results."""
        given = {**part.inputs, **inputs}
        try:
            expected = self._reference_on(given, part.expected)
        except RunError:
            return 0
        finite = {name: array for name, array in expected.items() if np.isfinite(array).all()}
        return max(self._inner_errors(finite, self.candidate.tensors(finite, given)).values(), default=0)

    def movement(self, part: Isolated, size: float) -> float:
        """How far a stretch's results move when its inputs change by the share `size`, as they may by rounding.

        A result that is then no longer finite does not count, since that would excuse any error.
        """
        nudged = {name: _nudged(array, size) for name, array in part.inputs.items()}
        try:
            if isinstance(self._reference, Recorded):
                errors = self._inner_errors(part.actual, self.candidate.tensors(part.actual, nudged))
            else:
                errors = self._inner_errors(part.expected, self._reference_on(nudged, part.expected))
        except RunError:
            return 0
        return max(filter(math.isfinite, errors.values()), default=0)

    def with_only(self, part: Isolated, outputs: Collection[str]) -> Feeds | None:
        """The outputs of the reference when it takes just this stretch's results from the candidate.

        It returns None if that cannot be computed, and an empty dict if the later nodes fail on those results.
        """
        if isinstance(self._reference, Recorded) or not part.actual:
            return None
        try:
            return self._reference_on(part.actual, outputs)
        except RunError:  # The wrong results do not even fit the nodes after them.
            return {}

    def after(self, part: Isolated, names: Collection[str]) -> tuple[Feeds, Feeds]:
        """Compute later tensors of the candidate twice: from the reference's results of a stretch, and from its own."""
        right, wrong = (self.candidate.tensors(names, {**self._feeds, **each}) for each in (part.expected, part.actual))
        return right, wrong

    def without(self, part: Isolated, outputs: Collection[str]) -> Feeds:
        """The candidate's outputs when the reference computes this stretch for it. They are empty if that fails."""
        try:
            repaired = self._reference_on(self.candidate.tensors(part.inputs, self._feeds), part.expected)
            return self.candidate.tensors(outputs, {**self._feeds, **repaired})
        except RunError:
            return {}

    def error(self, expected: Feeds, actual: Feeds) -> float:
        return max(
            (difference(name, expected[name], actual.get(name), self._precision).error for name in expected), default=0
        )

    def _inner_errors(self, expected: Feeds, actual: Feeds) -> dict[str, float]:
        return {name: self._inner_error(name, expected[name], actual[name]) for name in expected}

    def _inner_error(self, name: str, expected: Array, actual: Array) -> float:
        """The error at one inner tensor.

        The integers of a quantized tensor are near or far as floats are. Any other integer is either right or wrong.
        """
        found = difference(name, expected, actual, self._precision)
        if not found.is_discrete:
            return found.error
        is_code = rounding_of(self.candidate.main.producers[name]) == "quantized"
        return found.relative_error if is_code else float(found.error > 0)

    def _reference_on(self, given: Feeds, names: Collection[str]) -> dict[str, Array]:
        theirs = {name: self._links.get(name, name) for name in (*given, *names)}
        substituted = {theirs[name]: array for name, array in given.items()}
        found = self._reference.tensors([theirs[name] for name in names], {**self._feeds, **substituted})
        return {name: found[theirs[name]] for name in names}

    def _of_reference(self, names: Collection[str]) -> dict[str, Array]:
        found = self._reference.tensors([self._links[name] for name in names], {**self._feeds, **self._held})
        self._held = {name: array for name, array in self._held.items() if name not in found} | found
        size = sum(array.nbytes for array in self._held.values())
        for name in list(self._held):  # Those that were not asked for in the longest time go first.
            if size > _MAX_HELD:
                size -= self._held.pop(name).nbytes
        return {name: found[self._links[name]] for name in names}


def _nudged(array: Array, size: float) -> Array:
    """Perturb each float by up to the share `size`.

    Equal values stay equal, as they do under rounding, and a mask at the end of its type's range stays finite.
    """
    if array.dtype.kind != "f":
        return array
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        moved = (wide * (1 + size * np.sin(1e4 * np.log(abs(wide))))).astype(array.dtype)
    return np.where(np.isfinite(moved), moved, array)
