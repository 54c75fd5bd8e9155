"""Compute any tensor of a model in one `Run`, from the inputs or from tensors that are substituted for its own."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from normviz.files.messages import copy_of
from normviz.files.weights import Array
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.thinned import Thinned
from normviz.measure.running.variants.variant import Variant


@dataclass(frozen=True)
class ModelRun:
    """A model together with the way to run it and the worker to run it in."""

    runtime: Runtime
    subject: Subject
    run: Run

    @property
    def main(self) -> Scope:
        return self.subject.main

    def session(self) -> Session:
        return Session(self.runtime, self.subject, self.run)

    def outputs(self, samples: Iterable[Feeds]) -> list[Feeds]:
        """The outputs of the untouched model, for each set of inputs."""
        with self.session() as session:
            return [session.run(feeds) for feeds in samples]

    def require_inferable(self) -> None:
        """Raise a `RunError` if the runtime finds types or shapes in the untouched model that contradict each other.

        The runtime infers those before it looks for kernels, so this also checks a model that has ops without a kernel
        on this provider.
        """
        try:
            with Session(self.runtime, self.subject, self.run, copy_of(self.subject.model.proto)):
                pass
        except RunError as error:
            if "InferenceError" in str(error):
                raise RunError(f"no provider could load the changed model: {error}") from None

    def tensors(self, names: Collection[str], given: Feeds) -> dict[str, Array]:
        """Compute the named tensors of the main graph from `given`, which has the inputs and may have other tensors.

        Only the nodes between the given and the named tensors run. No node is inserted among them, so the runtime can
        still fuse them.
        """
        known = {name: given[name] for name in names if name in given}
        if not (missing := [name for name in names if name not in given]):
            return known
        return known | self._run_submodel(Variant(self.subject, self.run), missing, given)

    def thinned(self, names: Collection[str], feeds: Feeds) -> dict[str, Array]:
        """Compute an evenly spaced selection of the elements of each named tensor, so that many fit into memory."""
        return self._run_submodel(Thinned(self.subject, self.run, names), names, feeds)

    def nodes_between(self, given: Collection[str], names: Collection[str]) -> list[Node]:
        return needed_for(self.main, names, given.__contains__)

    def _run_submodel(self, variant: Variant, names: Collection[str], given: Feeds) -> dict[str, Array]:
        submodel = variant.submodel([(self.main, name) for name in names], given)
        with Session(self.runtime, self.subject, self.run, submodel.model) as session:
            results = session.run({name: given[name] for name in submodel.inputs})
        return {name: results[output] for name, output in zip(names, submodel.outputs, strict=True)}
