"""What the names of a rule stand for at one match, and how they are passed to the rule's functions."""

import gc
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx
import onnx_graphsurgeon as gs

from normviz.collector import collector_paused
from normviz.families.constants import constant_values
from normviz.families.rules.syntax import MistakeError
from normviz.files.weights import Weights
from normviz.graph.facts import numpy_type
from normviz.graph.index import Node
from normviz.graph.sizes import Size, sources

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Binding:
    """The tensors, attribute values and nodes of the model that a rule's pattern stands for at one match."""

    tensors: Mapping[str, str]
    attributes: Mapping[str, Any]
    """The value of each @name."""
    nodes: tuple[Node, ...]
    """The matched nodes of the model, one for each node of the pattern and in the same order."""
    weights: Weights

    @contextmanager
    def arguments_for(self, function: Callable[..., Any]) -> Iterator[dict[str, Any]]:
        """Yield the arguments that a rule's function names. No others are made, so that no weight is read in vain.

        Each tensor of onnx-graphsurgeon refers to itself, and would hold its values until some later garbage
        collection. So the collector is paused within the block, which keeps all new objects in its youngest generation,
        and that generation is collected at the end.
        """
        plain, names = self.attributes, inspect.signature(function).parameters
        with collector_paused():
            arguments = {
                name: plain[name] if name in plain else self._tensor(self.tensors[name])
                for name in names
                if name in plain or name in self.tensors
            }
            yield arguments
            arguments.clear()
            gc.collect(0)

    def call(self, function: Callable[..., T], arguments: Mapping[str, Any]) -> T:
        """Call a function of the user's. An exception in it is raised as a `MistakeError` that names this match."""
        try:
            return function(**arguments)
        except Exception as error:
            raise MistakeError(f"raised {type(error).__name__} at {self.nodes[-1]}: {error}".rstrip(".")) from error

    def weights_of(self, function: Callable[..., Any]) -> list[onnx.TensorProto]:
        """The stored tensors whose values are passed to a rule's function."""
        scope, parameters = self.nodes[-1].scope, inspect.signature(function).parameters
        names = (self.tensors[each] for each in parameters if each in self.tensors)
        return [stored for name in names if scope.fact(name).constant and (stored := scope.stored(name))]

    def _tensor(self, name: str) -> gs.Tensor:
        """A tensor of the model as the onnx-graphsurgeon tensor that a rule's function is given.

        A constant has `values`, which cannot be changed in place. The default of an input is no constant.
        """
        scope = self.nodes[-1].scope
        fact = scope.fact(name)
        if (values := constant_values(scope, name, self.weights)) is not None:
            view = values.view()
            view.flags.writeable = False
            return gs.Constant(name, view)
        shape = None if fact.shape is None else list(map(_plain, fact.shape))
        return gs.Variable(name, numpy_type(fact.dtype) if fact.dtype else None, shape)


def _plain(size: Size) -> int | str:
    """A size as a rule's function sees it: a number, or text if it is dynamic.

    A dynamic size without a name gets a serial number, or a `where` test would take any two of them to be equal.
    """
    if isinstance(size, int):
        return size
    numbers = [f"#{unknown.serial}" for unknown in sources([size]) if unknown.label == "?"]
    return "".join([str(size), *numbers])
