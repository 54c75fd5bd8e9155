"""The class `Rule`, a rewrite of the user's own, which is checked for mistakes as soon as it is made."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx

from normviz.errors import NormvizError
from normviz.families.registry import default_families
from normviz.families.rules.syntax import MistakeError, RuleGraph, parse
from normviz.render.words import short_name

GRAPH = "graph"
"""The parameter by which a function `after` gets the graph to write into."""


class Rule:
    """Wherever a model has the nodes `before`, offer `after` in their place. Pass it to `normviz.load`.

    Both are in ONNX's text syntax, in which an operand may also be a number. Names that nothing produces are the
    inputs, and the last result is the output. `opset` is the one that `after` is written for; without it, that is the
    model's, or else the first that has its ops.

    `where` is a test, and `after` may be a function that adds nodes to its parameter `graph` and returns the result.
    Their other parameters are names from `before`, and get onnx-graphsurgeon tensors.
    """

    def __init__(
        self,
        name: str,
        before: str,
        after: str | Callable[..., Any],
        opset: int | None = None,
        where: Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise NormvizError(f"A rule's name is a word such as 'silu', not {name!r}.")
        self.name, self.before, self.after, self.opset, self.where = name, before, after, opset, where
        with self.blamed("its name"):
            if any(name in (kind, short_name(kind)) for family in default_families() for kind in family.kinds):
                raise MistakeError("is that of a built-in kind. Choose another")
        with self.blamed("opset="):
            _check_opset(opset)
        with self.blamed("before="):
            self.pattern = _pattern(before)
        with self.blamed("after="):
            self.replacement = self._replacement(after)
        with self.blamed("where="):
            if where is not None:
                self._check_function(where, ())

    def __repr__(self) -> str:
        """The call that makes the rule, which is valid Python unless the rule holds a function."""
        given = {"before": self.before, "after": self.after, "opset": self.opset, "where": self.where}
        arguments = (f"{key}={value!r}" for key, value in given.items() if value is not None)
        return f"normviz.Rule({self.name!r}, {', '.join(arguments)})"

    # The rest is not part of the public interface.

    @property
    def is_text(self) -> bool:
        return self.replacement is not None and self.where is None

    def message_for(self, part: str, mistake: MistakeError) -> str:
        return f"In the rule '{self.name}', {part} {mistake}."

    @contextmanager
    def blamed(self, part: str) -> Iterator[None]:
        """Raise any `MistakeError` of the block as an error for the user that names this part of the rule."""
        try:
            yield
        except MistakeError as mistake:
            raise NormvizError(self.message_for(part, mistake)) from mistake.__cause__

    def _replacement(self, after: str | Callable[..., Any]) -> RuleGraph | None:
        """Check `after`, and return it parsed if it is text, or None if it is a function."""
        if not isinstance(after, str):
            self._check_function(after, (GRAPH,))
            return None
        own, pattern = parse(after), self.pattern
        borrowed = {name: pattern.constants[name] for name in own.inputs if name in pattern.constants}
        side = RuleGraph(own.nodes, {**borrowed, **own.constants})
        for name in side.inputs:
            if name in pattern.producers:
                raise MistakeError(f"reads '{name}', which only the replaced nodes compute. Compute it again")
            if name not in pattern.inputs:
                raise MistakeError(f"reads '{name}', but the inputs of before= are {', '.join(pattern.inputs)}")
        for name in side.references - pattern.references:
            raise MistakeError(f"takes an attribute from @{name}, which before= does not have")
        return side

    def _check_function(self, function: object, further: tuple[str, ...]) -> None:
        if not callable(function):
            raise MistakeError(f"must be {'text or ' if further else ''}a function, not {type(function).__name__}")
        known = [*further, *self.pattern.inputs, *self.pattern.producers, *sorted(self.pattern.references)]
        for name, parameter in inspect.signature(function).parameters.items():
            if name not in known and parameter.default is parameter.empty:
                raise MistakeError(f"has the parameter '{name}'. It can have: {', '.join(known)}")


def distinct_rules(rules: Rule | Iterable[Rule] | None) -> tuple[Rule, ...]:
    given = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,) if rules else ()
    if not all(isinstance(rule, Rule) for rule in given):
        raise NormvizError(f"rules= takes a list of normviz.Rule, not {rules!r}.")
    distinct = tuple(dict.fromkeys(rule for rule in given if isinstance(rule, Rule)))
    for name, count in Counter(rule.name for rule in distinct).items():
        if count > 1:
            raise NormvizError(f"There are {count} rules called '{name}'. Give each a name of its own.")
    return distinct


def _check_opset(opset: object) -> None:
    known = onnx.defs.onnx_opset_version()
    if opset is not None and (type(opset) is not int or not 1 <= opset <= known):
        raise MistakeError(f"must be a whole number up to {known}, the newest that onnx knows here, not {opset!r}")


def _pattern(before: object) -> RuleGraph:
    if not isinstance(before, str):
        raise MistakeError(f"must be text, not {type(before).__name__}")
    if not (side := parse(before)).inputs:
        raise MistakeError("has no input: a name that nothing in it produces")
    return side
