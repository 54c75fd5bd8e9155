"""Which outputs are scores for classes or tokens, and how many of the top choices differ between two runs."""

from dataclasses import replace

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.graph.liveness import needed_for
from normviz.measure.comparing.evidence import Output
from normviz.measure.metrics import MAX_RANK_OF_LOGITS

_AFTER_A_HEAD = {*RESHAPES, *CASTS, "Add", "Softmax", "LogSoftmax", "DequantizeLinear", "QuantizeLinear"}
_MAX_AFTER_A_HEAD = 6


def are_logits(main: Scope, name: str) -> bool:
    """Whether an output is named like logits, or comes from a dense layer with only a bias or a Softmax after it."""
    if main.fact(name).dtype not in FLOATS:
        return False
    if "logit" in name.lower():
        return True
    tail = needed_for(main, [name], lambda each: main.producers[each].op not in _AFTER_A_HEAD)
    sources = [source for node in tail for source in node.sources if source not in tail and not source.result.is_fixed]
    heads = sources if tail else [main.producers.get(name)]
    return (
        len(heads) == 1
        and len(tail) <= _MAX_AFTER_A_HEAD
        and heads[0] is not None
        and heads[0].op in ("Gemm", "MatMul")
    )


def with_top_choices(output: Output, before: Array | None, after: Array | None) -> Output:
    """The output with the number of rows of logits, and the number of those whose largest element has moved."""
    if before is None or after is None or output.mismatch:
        return output
    if not 0 < before.ndim <= MAX_RANK_OF_LOGITS or before.shape[-1] < 2:
        return output
    changed = before.argmax(axis=-1) != after.argmax(axis=-1)
    return replace(output, choices=int(changed.size), changed_choices=int(changed.sum()))
