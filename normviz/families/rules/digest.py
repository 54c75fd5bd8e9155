"""A hash of a rule's pattern and replacement, so that an acceptance does not outlive an edit of the rule."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np

from normviz.families.rules.rule import Rule
from normviz.families.rules.syntax import RuleGraph

_DEPTH = 6
"""How many levels deep the digest follows the values and helpers that a function uses."""


def digest_of(rule: Rule) -> str:
    """A short hash of the rule's pattern, replacement and opset.

    Spaces and comments do not count. Nor does `where`, which only says at which places the rule is offered.
    """
    after = _of_side(rule.replacement) if rule.replacement else _of_value(rule.after, _DEPTH)
    return sha256(repr((_of_side(rule.pattern), after, rule.opset)).encode()).hexdigest()[:12]


def _of_side(side: RuleGraph) -> object:
    nodes = [
        (
            node.domain,
            node.op_type,
            [*node.input],
            [*node.output],
            [each.SerializeToString() for each in node.attribute],
        )
        for node in side.nodes
    ]
    return nodes, [(name, _of_value(each.value, 1), each.is_typed) for name, each in sorted(side.constants.items())]


def _of_value(value: Any, depth: int) -> object:
    """A description of a value for the digest, whose `repr` is the same in every process.

    Lists are left out, since a function may use one to log its calls.
    """
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name, value.shape, value.tolist()
    if isinstance(value, Number | str | bytes) or value is None:
        return value
    if depth and isinstance(value, Mapping):
        value = tuple(value.items())
    if depth and isinstance(value, partial):
        value = value.func, value.args, value.keywords
    if depth and isinstance(value, tuple):
        return [_of_value(each, depth - 1) for each in value]
    return _of_function(value, depth - 1) if depth and callable(value) else None


def _of_function(function: Callable[..., Any], depth: int) -> object:
    """A description of a function for the digest: its source, with the values and same-module helpers that it uses."""
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return getattr(function, "__qualname__", None) or _of_function(type(function).__call__, depth)
    try:
        code: object = re.sub(r"#.*|\s", "", inspect.getsource(function))
    except OSError:  # It was typed at a prompt.
        code = function.__code__.co_code, function.__code__.co_names, _of_value(function.__code__.co_consts, depth)
    used = inspect.getclosurevars(function)
    own = {
        name: value
        for name, value in sorted({**used.globals, **used.nonlocals}.items())
        if not callable(value) or getattr(value, "__globals__", None) is function.__globals__
    }
    return code, _of_value((function.__defaults__, function.__kwdefaults__), depth), _of_value(own, depth)
