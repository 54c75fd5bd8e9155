"""Fetch inner tensors of a model, such as the inputs of its chains, by running it."""

from collections.abc import Sequence

from normviz.files.weights import Array
from normviz.graph.index import Scope
from normviz.graph.liveness import ScopedName
from normviz.measure.inputs.samples import Sample, Sampler
from normviz.measure.inputs.variations import USUAL
from normviz.measure.running.run import IN_FLOAT32
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.variant import Variant

_BUDGET = 1 << 28
"""About how many bytes are fetched in one run."""


class Activations:
    """Fetches inner tensors of a model by running it, several at a time.

    The tensors are computed in float32, so that an overflow in one chain does not spoil what reaches the next.

    `wanted` lists the tensors that will be asked for, in order. One run fetches as many of them as fit the budget,
    judging by the largest so far. `source` is the samples to run on, or a `Sampler` that finds some. With `varied`, the
    sampler adds the usual variations, which have other sizes and values.
    """

    def __init__(
        self,
        runtime: Runtime,
        subject: Subject,
        wanted: Sequence[ScopedName],
        source: Sampler | Sequence[Sample],
        *,
        varied: bool = False,
    ) -> None:
        self._runtime, self._subject, self._source, self._varied = runtime, subject, source, varied
        self._wanted = list(dict.fromkeys(place for place in wanted if can_be_fetched(place[0])))
        self._held: dict[ScopedName, list[Array]] = {}
        self._largest = 0

    def of(self, scope: Scope, names: Sequence[str]) -> list[Feeds]:
        """The values of the named tensors, in one dict for each sample."""
        if not can_be_fetched(scope):
            raise RunError("the chain lies in a nested graph, whose tensors the runtime does not hand out.")
        if missing := self._subject.model.weights.missing:
            raise RunError(f"the weights file '{missing[0]}' is missing.")
        places = [(scope, name) for name in names]
        if not self._held.keys() >= set(places):
            start = self._wanted.index(places[0]) if places[0] in self._wanted else len(self._wanted)
            count = _BUDGET // self._largest if self._largest else 0
            self._fetch(list(dict.fromkeys([*places, *self._wanted[start : start + count]])))
        return [dict(zip(names, each, strict=True)) for each in zip(*map(self._held.__getitem__, places), strict=True)]

    def _fetch(self, places: Sequence[ScopedName]) -> None:
        self._runtime.job.progress("Running the model up to the tensors that are needed")
        self._held, piece = {}, Variant(self._subject, IN_FLOAT32).submodel(places, {})
        with Session(self._runtime, self._subject, IN_FLOAT32, piece.model) as session:
            if isinstance(self._source, Sampler):
                results = [outputs for _, outputs in self._source.trials(session.run, USUAL if self._varied else ())]
            else:
                results = [session.run(sample.feeds) for sample in self._source]
        for place, name in zip(places, piece.outputs, strict=True):
            self._held[place] = [each[name] for each in results]
            self._largest = max(self._largest, sum(each[name].nbytes for each in results))


def can_be_fetched(scope: Scope) -> bool:
    """Whether a scope's tensors can be made outputs, as those of the main graph and the functions it calls can."""
    return scope.owner is None or (scope is scope.owner.callee and can_be_fetched(scope.owner.scope))
