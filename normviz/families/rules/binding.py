"""What the names of a rule stand for at one match, and how the rule's functions get those."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_graphsurgeon as gs

from normviz.families.rules.syntax import MistakeError
from normviz.files.weights import Weights
from normviz.graph.facts import numpy_type
from normviz.graph.index import Node
from normviz.graph.sizes import Size, sources


@dataclass(frozen=True, eq=False)
class Binding:
    tensors: Mapping[str, str]
    attributes: Mapping[str, Any]
    """The value of each @name."""
    nodes: tuple[Node, ...]
    """One for each of the pattern's."""
    weights: Weights

    def arguments(self, function: Callable[..., Any], **further: object) -> dict[str, Any]:
        """Only those that it names, so that no weight is read in vain."""
        plain, names = {**self.attributes, **further}, inspect.signature(function).parameters
        return {
            name: plain[name] if name in plain else self._tensor(self.tensors[name])
            for name in names
            if name in plain or name in self.tensors
        }

    def call(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        try:
            return function(**arguments)
        except Exception as error:
            raise MistakeError(f"raised {type(error).__name__} at {self.nodes[-1]}: {error}".rstrip(".")) from error

    def _tensor(self, name: str) -> gs.Tensor:
        """A constant has `values`, which cannot be changed in place. The default of an input is no constant."""
        scope = self.nodes[-1].scope
        fact, values = scope.fact(name), scope.fact(name).numbers
        if values is None and fact.constant and (stored := scope.stored(name)):
            values = self.weights.array(stored)
        if values is not None:
            view = values.view()
            view.flags.writeable = False
            return gs.Constant(name, view)
        shape = None if fact.shape is None else list(map(_plain, fact.shape))
        return gs.Variable(name, numpy_type(fact.dtype) if fact.dtype else None, shape)


def _plain(size: Size) -> int | str:
    """A dynamic size is text. Two that have no names get numbers, or a test would take them to be equal."""
    if isinstance(size, int):
        return size
    numbers = [f"#{unknown.serial}" for unknown in sources([size]) if unknown.label == "?"]
    return "".join([str(size), *numbers])
