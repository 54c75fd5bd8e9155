"""Findings, and the state of a review, in a few words."""

from collections.abc import Mapping, Sequence

from normviz.render.numbers import counted

STATUS_SIGNS = {"accepted": "✓", "rejected": "✕", "open": "○", "refused": "⊘"}
NOTHING_FOUND = "No chain to fold."
_MAX_SENTENCES = 3


def short_name(kind: str) -> str:
    return kind.removesuffix("alization")


def tally(counts: Mapping[str, int]) -> list[str]:
    return [f"{counts.get(status, 0):,} {status}" for status in STATUS_SIGNS]


def folds(counts: Mapping[str, int]) -> str:
    """Count the folds in words, as in "3 folds (2 native, 1 layer-norm)". `counts` is keyed by the form's name."""
    total, each = counted(sum(counts.values()), "fold"), ", ".join(f"{n:,} {name}" for name, n in counts.items())
    return f"{total} ({each if len(counts) > 1 else next(iter(counts))})" if counts else total


def first_few(sentences: Sequence[str]) -> str:
    shown, rest = " ".join(sentences[:_MAX_SENTENCES]), sentences[_MAX_SENTENCES:]
    return f"{shown} And {counted(len(rest), 'other')}." if rest else shown


def change(nodes: tuple[int, int], opsets: tuple[int, int]) -> str:
    """Say how the number of nodes and the opset change, as in "519 → 483 nodes · opset 17 → 21"."""
    return f"{_arrow(*nodes)}{counted(nodes[1], 'node')} · {opset_change(opsets)}"


def opset_change(opsets: tuple[int, int]) -> str:
    return f"opset {_arrow(*opsets)}{opsets[1]}"


def _arrow(before: int, after: int) -> str:
    return "" if before == after else f"{before:,} → "
