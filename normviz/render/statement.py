"""One short statement on a measurement: a card in the inspector, and a line in a terminal."""

from dataclasses import dataclass
from typing import Literal

from normviz.render.numbers import short

Tone = Literal["good", "warn", "bad", "plain"]
TONE_SIGNS: dict[Tone, str] = {"good": "✓", "warn": "⚠", "bad": "✕", "plain": "•"}


class Figure(str):
    """A number such as 1e-4 or 5 ms, inside which a line must not break."""

    __slots__ = ()


@dataclass(frozen=True)
class Statement:
    tone: Tone
    title: str
    detail: list[str]
    """The text after the title, in pieces, so that each `Figure` in it can be kept on one line."""

    @property
    def heading(self) -> str:
        return f"{TONE_SIGNS[self.tone]} {self.title}"

    @property
    def text(self) -> str:
        """The statement without the sign of its tone."""
        return f"{self.title}: {''.join(self.detail)}"

    def __str__(self) -> str:
        return f"{TONE_SIGNS[self.tone]} {self.text}"


def figure(number: float) -> Figure:
    return Figure(short(number))
