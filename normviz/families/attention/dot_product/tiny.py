"""Three tokens and two heads on their way through attention, for the lesson."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from normviz.families.attention.dot_product.finding import Proof
from normviz.files.weights import Array

Mask = Literal["", "causal", "padding", "bias"]

_QUERIES = np.array([[2.0, 1, 0, 2], [1, -1, 2, 1], [0, 2, -1, 1]])
_KEYS = np.array([[1.0, 2, 1, 0], [2, -1, 0, 2], [0, 1, 2, -1]])
_VALUES = np.array([[4.0, 0, 1, 5], [0, 6, 3, 2], [2, 2, 8, 0]])
_BIASES: dict[Mask, Array] = {
    "": np.zeros((3, 3)),
    "causal": np.where(np.tri(3), 0, -math.inf),
    "padding": np.array([[0, 0, -math.inf]] * 3),
    "bias": np.array([[0.0, -1, -2], [-1, 0, -1], [-2, -1, 0]]),
}
_WIDTH = 2


@dataclass(frozen=True)
class TinyAttention:
    """An attention on made-up numbers, with a property for each step.

    `q`, `k` and `v` have a row for each token, with the heads side by side.
    """

    scale: float = 1 / math.sqrt(_WIDTH)
    mask: Mask = ""
    shares_keys: bool = False

    @classmethod
    def of(cls, proof: Proof) -> Self:
        mask: Mask = "" if proof.bias is None else "padding" if proof.bias.may_hide_a_row else "bias"
        return cls(proof.scale, "causal" if proof.is_causal else mask, proof.axes.key_heads != proof.axes.heads)

    @property
    def q(self) -> Array:
        return _QUERIES

    @property
    def k(self) -> Array:
        return _KEYS[:, :_WIDTH] if self.shares_keys else _KEYS

    @property
    def v(self) -> Array:
        return _VALUES[:, :_WIDTH] if self.shares_keys else _VALUES

    @property
    def bias(self) -> Array:
        return _BIASES[self.mask]

    @property
    def scores(self) -> Array:
        return np.asarray(by_head(self.q) @ by_head(self.k).swapaxes(1, 2))

    @property
    def scaled(self) -> Array:
        return self.scale * self.scores

    @property
    def biased(self) -> Array:
        return np.asarray(self.scaled + self.bias)

    @property
    def weights(self) -> Array:
        return softmax(self.biased, 2)

    @property
    def heads(self) -> Array:
        return np.asarray(self.weights @ by_head(self.v))

    @property
    def y(self) -> Array:
        return merged_heads(self.heads)

    @property
    def by_definition(self) -> Array:
        """The result as a kernel works it out: one query of one head at a time, and with no Reshape."""
        y = np.zeros_like(self.q)
        for token, start in np.ndindex(len(y), y.shape[1] // _WIDTH):
            own = slice(start * _WIDTH, (start + 1) * _WIDTH)
            shared = slice(0, _WIDTH) if self.shares_keys else own
            weights = softmax(self.scale * self.k[:, shared] @ self.q[token, own] + self.bias[token], 0)
            y[token, own] = weights @ self.v[:, shared]
        return y


@dataclass(frozen=True)
class TinyMask:
    """The scores of two queries for three keys, of which some are hidden with the finite number `low`."""

    scores: Array
    hidden: Array
    low: float = -1e4

    @property
    def replacing(self) -> Array:
        """The weights if each hidden score is replaced by `low`, as a Where does."""
        return softmax(np.where(self.hidden, self.low, self.scores), 1)

    @property
    def adding(self) -> Array:
        """The weights if `low` is added to each hidden score, as a fused kernel does."""
        return softmax(self.scores + self.low * self.hidden, 1)


HIDDEN_ROW = TinyMask(np.array([[1.0, 2, 3], [1, 2, 3]]), np.array([[0, 0, 1], [1, 1, 1]]))
LOW_SCORES = TinyMask(np.array([[1.0, 2, 3], [-20_002, -20_001, -20_000]]), np.array([[0, 0, 1], [0, 0, 1]]))


def by_head(x: Array) -> Array:
    """A tensor with its heads side by side as [head, token, channel]. A single head is repeated for both."""
    return np.broadcast_to(x.reshape(len(x), -1, _WIDTH).swapaxes(0, 1), (2, len(x), _WIDTH))


def merged_heads(heads: Array) -> Array:
    """A tensor [head, token, channel] with its heads side by side again."""
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


def softmax(x: Array, axis: int) -> Array:
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))
