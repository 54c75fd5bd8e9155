"""For a look-alike: the op that it resembles, and an input on which the two give different results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from normviz.families.norms.meaning import Kind, Meaning, Parameter
from normviz.families.norms.reference import reference
from normviz.files.weights import Array
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Call, Expression, Role, Step
from normviz.render.lesson.grids import VISIBLE, differing
from normviz.render.lesson.table import number
from normviz.rewrite.finding import Code, Refusal

APART = 1e-4
"""Results part if they differ by more than this share of the largest."""

OTHER_FUNCTIONS = {
    *(Code.BATCH_POOLED, Code.LAYOUT, Code.BROADCAST, Code.AXES_DIFFER, Code.STATISTIC, Code.NUMERATOR, Code.EPSILON),
    *(Code.FLOOR, Code.PRECISION, Code.QUANTIZED, Code.FOREIGN_OP, Code.WINDOW, Code.BOUNDS),
}
"""The refusals that may mean that the chain computes something else. The others are about what can be proved."""

_ONLY_WHEN_FAINT = {Code.EPSILON, Code.FLOOR}
_ROUND = {Code.PRECISION, Code.QUANTIZED}
_ROUNDINGS = {"round", "trunc", "float16", "bfloat16", "float32"}
_NEUTRAL = {Role.SCALE: 1.0, Role.INNER_SCALE: 1.0, Role.BIAS: 0.0, Role.INNER_BIAS: 0.0}


@dataclass(frozen=True)
class Parting:
    example: Example
    other: Array
    """What the op gives."""
    op: str
    """With its settings."""
    remark: str = ""
    """On the input, if it is another than the lesson began with."""
    groups: Array | None = None
    """The op's own."""


def parting(example: Example, refusal: Refusal) -> Parting | None:
    """None unless a difference was found that is due to the fault."""
    chain = example.chain
    if refusal.code not in OTHER_FUNCTIONS or not example.reaches(chain.result):
        return None
    tempt = {Kind.CLIP: _clip, Kind.LRN: _lrn}.get(chain.finding.kind, _norm)
    tried = list(tempt(example, refusal))
    return next((each for least in (VISIBLE, APART) for each in tried if _parts(each, least)), None)


def _parts(found: Parting, least: float) -> bool:
    own = found.example.value(found.example.chain.result)
    return own.shape != found.other.shape or bool(differing(own, found.other, least).any())


def _clip(example: Example, refusal: Refusal) -> Iterator[Parting]:
    """Clip takes one number for each bound, and passes over one that is NaN."""
    bounds = {each.role: float(example.value(each).flat[0]) for each in example.chain.with_role(Role.LOW, Role.HIGH)}
    low, high = bounds.get(Role.LOW, 0.0), bounds.get(Role.HIGH, np.inf)
    op = f"Clip from {number(low)} to {number(high)}"
    yield Parting(example, np.asarray(np.fmin(np.fmax(example.x, low), high)), op)


def _lrn(example: Example, refusal: Refusal) -> Iterator[Parting]:
    """With LRN's own window in the place of the pooling, the other steps are those of LRN."""
    pool = next((step for step in example.chain.steps if step.node is example.chain.finding.anchor), None)
    window = next((made for made in pool.calls if made.function == "window"), None) if pool else None
    if refusal.code != Code.WINDOW or pool is None or window is None:
        return
    unpadded = [step for step in pool.sources[0].lineage() if not any(made.function == "pad" for made in step.calls)]
    squares = next((step for step in unpadded if step.shape == example.chain.input.shape), None)
    if squares is None or squares.formula is None or example.value(pool).size != example.x.size:
        return
    (size,) = window.numbers
    own = Call("window", (Call("pad", (squares,), (1,), ((size - 1) // 2, size // 2)),), (1,), (size,))
    mended = replace(example, instead={pool: example.value(own).reshape(example.value(pool).shape)})
    yield Parting(example, mended.value(example.chain.result), f"LRN with size = {size} and the chain's constants")


def _norm(example: Example, refusal: Refusal) -> Iterator[Parting]:
    chain = example.chain
    groups = example.groups(chain.input)
    if groups is None or not _is_finished(chain, refusal) or (rows := _rows(example, groups, refusal)) is None:
        return
    weights: dict[Expression, Array] = {each: np.asarray(_NEUTRAL[each.role]) for each in chain.with_role(*_NEUTRAL)}
    example = replace(example, instead=weights)
    guard = next((float(abs(example.value(each)).max()) for each in chain.with_role(Role.EPSILON, Role.FLOOR)), 0.0)
    meaning = _meaning(example, guard)
    factor = _factor(example, _applied(meaning, example.x, rows))
    op = _described(chain, meaning, factor, refusal) + (" (in the chain too)" if weights else "")
    own_groups = (np.argsort(rows, axis=None) // rows.shape[1]).reshape(groups.shape)
    for x, remark in _inputs(example, groups, guard, refusal):
        yield Parting(example.on(x), factor * _applied(meaning, x, rows), op, remark, own_groups)


def _is_finished(chain: Chain, refusal: Refusal) -> bool:
    """A look-alike ends at its division. One that takes its mean off later differs from any norm until then."""
    if chain.finding.kind not in (Kind.LAYER, Kind.GROUP) or refusal.code == Code.NUMERATOR:
        return True
    *_, division = chain.result.lineage()
    return not any(chain.input in source.lineage() and not _gathers(source) for source in division.sources)


def _gathers(step: Step) -> bool:
    return any(made.function in ("mean", "sum") for each in step.lineage() for made in each.calls)


def _rows(example: Example, groups: Array, refusal: Refusal) -> Array | None:
    """The places in the input of each group that the op would have. None if there is no such op."""
    x, count = example.x, int(groups.max()) + 1
    if example.chain.finding.kind == Kind.GROUP:
        gathered = example.value(example.chain.grouping[-1].operands[0])
        count = gathered.shape[1] if gathered.ndim > 1 else 0
        is_possible = x.ndim > 1 and count and x.shape[1] % count == 0
        return np.arange(x.size).reshape(len(x) * count, -1) if is_possible else None
    if refusal.code == Code.BATCH_POOLED:
        groups = groups + count * np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
    sizes = set(np.unique(groups, return_counts=True)[1])
    return (
        np.argsort(groups, axis=None, kind="stable").reshape(-1, *sizes) if len(sizes) == 1 and 1 not in sizes else None
    )


def _meaning(example: Example, guard: float) -> Meaning:
    kind = example.chain.finding.kind
    if kind == Kind.LP:
        is_l1 = any(made.function == "abs" for made in example.chain.calls)
        return Meaning(kind, {"axis": -1, "p": 1 if is_l1 else 2})
    with np.errstate(over="ignore", under="ignore"):
        epsilon = float(np.float32(guard))  # as the op stores it
    one = {"scale": Parameter((), name="one")}
    return Meaning(Kind.RMS if kind == Kind.RMS else Kind.LAYER, {"axis": -1, "epsilon": epsilon}, one)


def _applied(meaning: Meaning, x: Array, rows: Array) -> Array:
    y = np.empty(x.shape)
    y.flat[rows.ravel()] = reference(meaning, x.take(rows), {"one": np.ones(())}).ravel()
    return y


def _factor(example: Example, bare: Array) -> float:
    """A constant factor is no fault, since the op's scale would take it in."""
    own = example.value(example.chain.result)
    if own.shape != bare.shape or not np.isfinite([own, bare]).all() or not bare.any():
        return 1.0
    factor = float((own * bare).sum() / (bare * bare).sum())
    return factor if abs(factor - 1) > VISIBLE and not differing(own, factor * bare, VISIBLE).any() else 1.0


def _described(chain: Chain, meaning: Meaning, factor: float, refusal: Refusal) -> str:
    kind = chain.finding.kind
    settings = [f"{name} = {number(value)}" for name, value in meaning.attributes.items() if name != "axis"]
    if kind != Kind.LP or factor != 1:
        settings.append(f"a scale of {number(factor)}")
    groups = "the same groups, but for each sample apart" if refusal.code == Code.BATCH_POOLED else "the same groups"
    return (
        f"{kind} on {'as many groups for each sample' if kind == Kind.GROUP else groups}, with {' and '.join(settings)}"
    )


def _inputs(example: Example, groups: Array, guard: float, refusal: Refusal) -> Iterator[tuple[Array, str]]:
    x = example.x
    if refusal.code in _ONLY_WHEN_FAINT and guard:
        for spread in (np.sqrt(guard), guard / 10):  # It may stand beside a variance, or beside a deviation.
            scale = min(10.0 ** np.round(np.log10(spread / np.std(x[groups == 0]))), 1)
            yield np.where(groups == 0, x * scale, x), "Group A is made small, where this fault matters most."
    elif refusal.code in _ROUND and any(made.function in _ROUNDINGS for made in example.chain.calls):
        yield x * 0.3, "The input is scaled by 0.3, to have fractions to round."
    elif refusal.code not in _ONLY_WHEN_FAINT | _ROUND:
        yield x, ""
