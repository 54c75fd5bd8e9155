"""Find the op that a look-alike of a norm resembles, and inputs on which the two may give different results."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normviz.families.norms.codes import NormCode
from normviz.families.norms.lesson.common import Counterexample
from normviz.families.norms.lesson.roles import BIAS, EPSILON, INNER_BIAS, INNER_SCALE, SCALE
from normviz.families.norms.meaning import Kind, Meaning, Parameter
from normviz.families.norms.reference import reference
from normviz.files.weights import Array
from normviz.render.lesson import roles
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.comparison import VISIBLE, differing
from normviz.render.lesson.digits import number
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Expression, Step
from normviz.rewrite.refusal import Code, Refusal

_ONLY_WHEN_SMALL = {NormCode.EPSILON, NormCode.FLOOR}
_ROUND: set[str] = {Code.PRECISION, Code.QUANTIZED}
_ROUNDINGS = {"round", "trunc", "float16", "bfloat16", "float32"}
_NEUTRAL = {SCALE: 1.0, INNER_SCALE: 1.0, BIAS: 0.0, INNER_BIAS: 0.0}


def counterexamples(example: Example, refusal: Refusal) -> Iterator[Counterexample]:
    chain = example.chain
    groups = example.groups(chain.input)
    if groups is None or not _is_finished(chain, refusal) or (rows := _rows(example, groups, refusal)) is None:
        return
    weights: dict[Expression, Array] = {each: np.asarray(_NEUTRAL[each.role]) for each in chain.with_role(*_NEUTRAL)}
    example = replace(example, instead=weights)
    guard = next((float(abs(example.value(each)).max()) for each in chain.with_role(EPSILON, roles.FLOOR)), 0.0)
    meaning = _meaning(example, guard)
    factor = _factor(example, _applied(meaning, example.x, rows))
    op = _described(chain, meaning, factor, refusal) + (
        ". Both sides go without the learnt scale and shift" if weights else ""
    )
    own_groups = (np.argsort(rows, axis=None) // rows.shape[1]).reshape(groups.shape)
    for x, remark in _inputs(example, groups, guard, refusal):
        yield Counterexample(example.on(x), factor * _applied(meaning, x, rows), op, remark, own_groups)


def _is_finished(chain: Chain, refusal: Refusal) -> bool:
    """Whether the look-alike's nodes do all that the op does, so that their results can be compared.

    A look-alike ends at its division. One that subtracts its mean later differs from any norm until then.
    """
    if chain.finding.kind not in (Kind.LAYER, Kind.GROUP) or refusal.code == NormCode.NUMERATOR:
        return True
    *_, division = chain.result.lineage()
    return not any(chain.input in source.lineage() and not _gathers(source) for source in division.sources)


def _gathers(step: Step) -> bool:
    return any(made.function in ("mean", "sum") for each in step.lineage() for made in each.calls)


def _rows(example: Example, groups: Array, refusal: Refusal) -> Array | None:
    """The flat indices into the input of each group that the op would have, one row each, or None if no op fits."""
    x, count = example.x, int(groups.max()) + 1
    if example.chain.finding.kind == Kind.GROUP:
        gathered = example.value(example.chain.grouping[-1].operands[0])
        count = gathered.shape[1] if gathered.ndim > 1 else 0
        is_possible = x.ndim > 1 and count and x.shape[1] % count == 0
        return np.arange(x.size).reshape(len(x) * count, -1) if is_possible else None
    if refusal.code == NormCode.BATCH_POOLED:
        groups = groups + count * np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
    sizes = set(np.unique(groups, return_counts=True)[1])
    return (
        np.argsort(groups, axis=None, kind="stable").reshape(-1, *sizes) if len(sizes) == 1 and 1 not in sizes else None
    )


def _meaning(example: Example, guard: float) -> Meaning:
    kind = Kind(example.chain.finding.kind)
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
    """The constant factor by which the chain's result differs from the op's result `bare`, or 1 if there is none.

    Such a factor is no fault, since the op's scale would absorb it.
    """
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
    groups = (
        "the same groups, but for each sample separately"
        if refusal.code == NormCode.BATCH_POOLED
        else "the same groups"
    )
    return (
        f"{kind} on {'as many groups for each sample' if kind == Kind.GROUP else groups}, with {' and '.join(settings)}"
    )


def _inputs(example: Example, groups: Array, guard: float, refusal: Refusal) -> Iterator[tuple[Array, str]]:
    x = example.x
    if refusal.code in _ONLY_WHEN_SMALL and guard:
        for spread in (np.sqrt(guard), guard / 10):  # The guard may be on a variance or on a deviation.
            scale = min(10.0 ** np.round(np.log10(spread / np.std(x[groups == 0]))), 1)
            yield np.where(groups == 0, x * scale, x), "Group A is made small, since the fault matters most there."
    elif refusal.code in _ROUND and any(made.function in _ROUNDINGS for made in example.chain.calls):
        yield x * 0.3, "The input is scaled by 0.3, to have fractions to round."
    elif refusal.code not in _ONLY_WHEN_SMALL | _ROUND:
        yield x, ""
