"""Evaluate a formula as the lesson prints it. It shares no code with normviz.

A reshape or an expand does not print its target, so that is given.
"""

import math
import re

import ml_dtypes
import numpy as np

TOKEN = re.compile(r"NaN|ax[ie]s -?\d+(?:, -?\d+)*|\d+(?:\.\d+)?(?:e[-+]?\d+)?|(?:σ²|[A-Za-zα-ω][a-z0-9]*)[₀-₉]*|\S")
NOT_FINITE = {"NaN": np.nan, "∞": np.inf}
RAISED = {"²": 2, "³": 3, "⁴": 4}


def window(x, size, axes):
    (axis,) = axes
    starts = range(x.shape[axis] - int(size) + 1)
    return np.stack([x.take(range(k, k + int(size)), axis).mean(axis) for k in starts], axis)


def pad(x, before, after, axes):
    return np.pad(x, [(int(before), int(after)) if axis in axes else (0, 0) for axis in range(x.ndim)])


FUNCTIONS = {
    "mean": lambda x, axes: x.mean(axes, keepdims=True),
    "sum": lambda x, axes: x.sum(axes, keepdims=True),
    "transpose": np.transpose,
    "max": lambda *operands: np.max(np.broadcast_arrays(*operands), 0),
    "min": lambda *operands: np.min(np.broadcast_arrays(*operands), 0),
    "sigmoid": lambda x: 0.5 + np.tanh(x / 2) / 2,
    "float16": lambda x: x.astype(np.float16).astype(float),
    "float32": lambda x: x.astype(np.float32).astype(float),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16).astype(float),
    "ones": np.ones_like,
    **{name: getattr(np, name) for name in ("abs", "round", "trunc", "tanh", "exp", "log")},
    "erf": np.vectorize(math.erf),
    **{function.__name__: function for function in (window, pad)},
}


def evaluate(text, values, shape=()):
    reader = Reader(TOKEN.findall(text), values, shape)
    with np.errstate(all="ignore"):
        result = reader.sum()
    assert not reader.tokens, f"'{text}' goes on after its end"
    return np.asarray(result)


class Reader:
    def __init__(self, tokens, values, shape):
        self.tokens, self.values, self.shape = tokens, values, shape

    def take(self, *wanted):
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else None

    def sum(self):
        value = self.product()
        while sign := self.take("+", "−"):
            value = value + self.product() if sign == "+" else value - self.product()
        return value

    def product(self):
        value = self.prefixed()
        while sign := self.take("·", "/"):
            value = value * self.prefixed() if sign == "·" else value / self.prefixed()
        return value

    def prefixed(self):
        if self.take("−"):
            return -self.prefixed()
        if self.take("√"):
            return np.sqrt(self.prefixed())
        value = self.atom()
        if self.take("["):
            axes = self.argument()
            assert self.take("]")
            sizes = dict(zip(axes, value.shape if len(axes) > 1 else [value.size], strict=True))
            return value.reshape([sizes.get(axis, 1) for axis in range(len(self.shape))])
        if raised := self.take(*RAISED):
            return value ** RAISED[raised]
        return value ** self.atom() if self.take("^") else value

    def atom(self):
        token = self.tokens.pop(0)
        if token == "(":
            value = self.sum()
            assert self.take(")")
            return value
        if token in NOT_FINITE:
            return np.float64(NOT_FINITE[token])
        if token[0].isdigit():
            return np.float64(token)
        return self.call(token) if self.take("(") else self.values[token]

    def call(self, name):
        arguments = [self.argument()]
        while self.take(","):
            arguments.append(self.argument())
        assert self.take(")")
        if name in ("reshape", "expand"):
            return (np.reshape if name == "reshape" else np.broadcast_to)(arguments[0], self.shape)
        return FUNCTIONS[name](*arguments)

    def argument(self):
        if self.tokens[0].startswith(("axis", "axes")):
            return tuple(map(int, re.findall(r"-?\d+", self.tokens.pop(0))))
        return self.sum()
