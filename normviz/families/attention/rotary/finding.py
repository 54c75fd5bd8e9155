"""The finding of a rotary embedding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from normviz.families.attention.rotary.elements import TailIndex
from normviz.files.weights import Array
from normviz.graph.sizes import Shape, Size, split
from normviz.rewrite.finding import Finding

ROTARY_EMBEDDING = "RotaryEmbedding"


class Table(NamedTuple):
    """The cosines or the sines, as some columns of a tensor. Its last `rank` axes, flattened, make up the columns."""

    name: str
    rank: int
    columns: tuple[int, ...]
    is_negated: bool
    batch: Size
    tokens: Size


class Turn(NamedTuple):
    """The tables, the pairing of the channels and the axis of the heads that were proved for a rotary embedding."""

    cos: Table
    sin: Table
    is_interleaved: bool
    head_axis: int | None
    """The axis of the heads, or None for a tensor of three axes, which counts as one head."""
    repeats: dict[TailIndex, TailIndex]
    """The columns that the chain reads beside those of the tables, each with the column that it provably equals."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rotary(Finding):
    """Nodes that turn pairs of each head's channels by angles that depend on the token's position."""

    proved: Turn | None = None

    kind = ROTARY_EMBEDDING
    has_related_inputs: ClassVar[bool] = True

    @property
    def turn(self) -> Turn:
        assert self.proved
        return self.proved

    @property
    def shape(self) -> Shape:
        return self.scope.fact(self.x).shape or ()

    @property
    def head_size(self) -> int:
        return split(self.shape[-1])[0]

    @property
    def turned(self) -> int:
        """How many of a head's channels are rotated."""
        return 2 * len(self.turn.cos.columns)

    @property
    def token_axis(self) -> int:
        return 2 if self.turn.head_axis == 1 else 1

    @property
    def path(self) -> list[str]:
        """The module path with "rotary" added, since exporters record only the module of the attention around it."""
        return [*super().path, "rotary"]

    @property
    def particulars(self) -> str:
        if self.proved is None:
            return ""
        part = f"{self.turned} of " if self.turned < self.head_size else ""
        return f"{part}{self.head_size} channels, {'pairs' if self.turn.is_interleaved else 'halves'}"

    @property
    def equal_sizes(self) -> Iterator[tuple[Size, Size]]:
        result = self.end.result.shape or ()
        for axis, table in ((axis, table) for axis in (0, self.token_axis) for table in (self.turn.cos, self.turn.sin)):
            yield from ((self.shape[axis], size) for size in (result[axis], table.tokens if axis else table.batch))

    def made_up(self, name: str, shape: list[int], rng: np.random.Generator) -> Array | None:
        """Random values for a table, in which the columns that the proof found to be equal are equal."""
        repeats = {copy: source for copy, source in self.turn.repeats.items() if copy.name == source.name == name}
        if not repeats:
            return None
        table = rng.uniform(-1, 1, shape)
        columns = table.reshape(*shape[: -next(iter(repeats)).rank], -1)
        columns[..., [each.column for each in repeats]] = columns[..., [each.column for each in repeats.values()]]
        return table
