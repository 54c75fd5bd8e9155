"""Attentions and rotary embeddings in many spellings, their look-alikes, and inputs whose masks hide whole rows."""

import math
import re
from contextlib import suppress

import numpy as np
import onnx
from graphs import LOWEST, in_float16, model, session

PACKED = "float[B, S, 8] q, float[B, T, 8] k, float[B, T, 8] v"
SELF = "float[B, S, 8] x"
PROJECTIONS = "q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"
ATTENTION = """
    q4 = Reshape(q, split) qh = Transpose<perm = [0, 2, 1, 3]>(q4)
    k4 = Reshape(k, split) kh = Transpose<perm = [0, 2, 3, 1]>(k4)
    v4 = Reshape(v, split) vh = Transpose<perm = [0, 2, 1, 3]>(v4)
    product = MatMul(qh, kh)
    scores = Mul(product, half)
    p = Softmax<axis = -1>(scores)
    o = MatMul(p, vh)
    o4 = Transpose<perm = [0, 2, 1, 3]>(o)
    y = Reshape(o4, merge)
"""
ROTARY = """
    both = Concat<axis = -1>(angles, angles) cos = Cos(both) sin = Sin(both)
    a = Slice(x, i0, i2, last) b = Slice(x, i2, i4, last) minus = Neg(b) partner = Concat<axis = -1>(minus, a)
    straight = Mul(x, cos) across = Mul(partner, sin) y = Add(straight, across)
"""
_rng = np.random.default_rng(0)
CONSTANTS = (
    {f"i{k}": [k] for k in range(7)}
    | {name: _rng.normal(0, 0.5, (8, 8)).astype("f") for name in ("wq", "wk", "wv")}
    | {"split": [0, 0, 2, 4], "merge": [0, 0, 8], "last": [-1], "n0": 0, "n1": 1}
    | {"half": 0.5, "zero": 0.0, "one": 1.0, "two": 2.0, "lowest": LOWEST, "never": -math.inf}
)


def _built(body, edits, inputs, output, opset=17, **weights):
    for old, new in edits:
        assert old in body, old
        body = body.replace(old, new)
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b(?! =)", body)}
    return model(f"({inputs}) => ({output})", body, opset, **(used | weights))


def attention(*edits, inputs=PACKED, more="", output="float[?, ?, ?] y", **options):
    body = ATTENTION if " q," in inputs else PROJECTIONS + ATTENTION
    return _built(body, edits, f"{inputs}, {more}" if more else inputs, output, **options)


def masked(nodes, more, *edits, **options):
    """An attention in which `nodes` lead from the tensor `scaled` to `scores`."""
    return attention(
        ("scores = Mul(product, half)", f"scaled = Mul(product, half) {nodes}"), *edits, more=more, **options
    )


def sliced_table(rows):
    """An attention that cuts its mask out of a stored triangle, as GPT-2 does. The nodes `rows` take the rows."""
    nodes = f"count = Shape<start = 1, end = 2>(x) {rows} m = Slice(rows, i0, count, i3) hidden = Equal(m, zero)"
    table = np.tri(8, dtype="f")[None, None]
    return masked(f"{nodes} scores = Where(hidden, lowest, scaled)", "", inputs=SELF, table=table)


def core(body, inputs, rank, **options):
    return _built(body, (), inputs, f"float[{', '.join('?' * rank)}] y", **options)


def rotary(*edits, x="B, 2, S, 4", angles="1, 1, S, 2", more="", **options):
    inputs = ", ".join(filter(None, [f"float[{x}] x", angles and f"float[{angles}] angles", more]))
    return _built(ROTARY, edits, inputs, f"float[{', '.join('?' * (x.count(',') + 1))}] y", **options)


GUARD = ("o = MatMul(p,", "nan = IsNaN(p) guarded = Where(nan, zero, p) o = MatMul(guarded,")
HIDING = "scores = Where(keep, scaled, lowest)"
ZEROING = ("o = MatMul(p,", "z = Where(keep, p, zero) o = MatMul(z,")
KEEP, FLOAT_MASK = "bool[B, 1, S, T] keep", "float[B, 1, S, T] bias"
COUNT = "sizes = Shape(x) count = Gather(sizes, n1) places = Range(n0, count, n1) rows = Unsqueeze(places, i1)"
CAUSAL = f"{COUNT} seen = LessOrEqual(places, rows)"
SHARED = (
    ("k4 = Reshape(k, split)", "k5 = Reshape(k, pairs) k6 = Expand(k5, twice) k4 = Reshape(k6, four)"),
    ("v4 = Reshape(v, split)", "v5 = Reshape(v, pairs) v6 = Expand(v5, twice) v4 = Reshape(v6, four)"),
    ("Reshape(q, split)", "Reshape(q, four)"),
)
SHARING = {
    "inputs": "float[B, S, 8] q, float[B, T, 4] k, float[B, T, 4] v",
    "pairs": [0, 0, 2, 1, 2],
    "twice": [2, 1],
    "four": [0, 0, 4, 2],
}
CACHE = (
    ("kh = Transpose<perm = [0, 2, 3, 1]>(k4)", "kn = Transpose<perm = [0, 2, 1, 3]>(k4)"),
    ("vh = Transpose", "vn = Transpose"),
    ("product =", "keys = Concat<axis = 2>(old_k, kn) kh = Transpose<perm = [0, 1, 3, 2]>(keys) product ="),
    ("o = MatMul", "vh = Concat<axis = 2>(old_v, vn) o = MatMul"),
)
SPELT = "top = ReduceMax<axes = [-1]>(scores) d = Sub(scores, top) e = Exp(d) all = ReduceSum(e, last) p = Div(e, all)"
HEADS = "float[B, 2, S, 4] q, float[B, 2, T, 4] k, float[B, 2, T, 4] v"
ON_HEADS = "kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) p = Softmax<axis = 3>(s) y = MatMul(p, v)"

ATTENTIONS = {
    "self": (attention(inputs=SELF), "2 heads of 4"),
    "cross": (attention(), "2 heads of 4"),
    "static": (attention(inputs="float[2, 3, 8] x"), "2 heads of 4"),
    "one query": (attention(inputs="float[1, 1, 8] q, float[1, T, 8] k, float[1, T, 8] v"), "2 heads of 4"),
    "one set of queries": (attention(inputs="float[1, 3, 8] q, float[B, T, 8] k, float[B, T, 8] v"), "2 heads of 4"),
    "opset 11": (attention(inputs=SELF, opset=11), "2 heads of 4"),
    "scale on q and k": (
        attention(
            ("MatMul(qh, kh)", "MatMul(qs, ks)"), ("product =", "qs = Div(qh, two) ks = Mul(half, kh) product =")
        ),
        "2 heads of 4",
    ),
    "wider values": (
        attention(
            ("(v, split)", "(v, wide)"), inputs=PACKED.replace("8] v", "12] v"), wide=[0, 0, 2, 6], merge=[0, 0, 12]
        ),
        "2 heads of 4",
    ),
    "heads as inputs": (core(ON_HEADS, HEADS, 4), "2 heads of 4"),
    "no heads": (
        core("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)", "float[S, 4] q, float[4, T] k, float[T, 6] v", 2),
        "1 head of 4",
    ),
    "one key for all heads": (core(ON_HEADS, HEADS.replace("2, T", "1, T"), 4), "2 heads of 4, 1 key head"),
    "shared keys": (attention(*SHARED, **SHARING), "4 heads of 2, 2 key heads"),
    "shared keys with a bias for each head": (
        masked("scores = Add(scaled, bias)", "float[1, 4, S, T] bias", *SHARED, **SHARING),
        "4 heads of 2, masked, 2 key heads",
    ),
    "cache": (
        attention(
            *CACHE,
            inputs=SELF,
            more="float[B, 2, P, 4] old_k, float[B, 2, P, 4] old_v",
            output="float[?, ?, ?] y, float[?, ?, ?, ?] keys",
        ),
        "2 heads of 4",
    ),
    "batch and heads on one axis": (
        core(
            f"""{PROJECTIONS} q3 = Reshape(q, rows) k3 = Reshape(k, rows) v3 = Reshape(v, rows)
            qh = Transpose<perm = [1, 0, 2]>(q3) kh = Transpose<perm = [1, 2, 0]>(k3)
            vh = Transpose<perm = [1, 0, 2]>(v3)
            s = MatMul(qh, kh) s4 = Reshape(s, apart) m = Add(s4, bias) m3 = Reshape(m, joined) p = Softmax(m3)
            o = MatMul(p, vh) o3 = Transpose<perm = [1, 0, 2]>(o) y = Reshape(o3, back)""",
            "float[3, B, 8] x, float[1, 1, 3, 3] bias",
            3,
            rows=[3, -1, 4],
            apart=[-1, 2, 3, 3],
            joined=[-1, 3, 3],
            back=[3, -1, 8],
        ),
        "2 heads of 4, masked",
    ),
    "channels first": (
        core(
            """q4 = Reshape(q, parts) k4 = Reshape(k, parts) v4 = Reshape(v, parts)
            kt = Transpose<perm = [0, 1, 3, 2]>(k4)
            s = MatMul(kt, q4) p = Softmax<axis = 2>(s) o = MatMul(v4, p) y = Reshape(o, back)""",
            "float[B, 8, 3] q, float[B, 8, 5] k, float[B, 8, 5] v",
            3,
            parts=[0, 2, 4, -1],
            back=[0, 8, 3],
        ),
        "2 heads of 4",
    ),
    "einsum": (
        core(
            """q4 = Reshape(q, split) k4 = Reshape(k, split) v4 = Reshape(v, split)
            s = Einsum<equation = "...qhd,...khd->...hqk">(q4, k4) p = Softmax(s)
            o = Einsum<equation = "bhqk,bkhd->bqhd">(p, v4) y = Reshape(o, merge)""",
            "float[B, S, 8] q, float[B, 5, 8] k, float[B, 5, 8] v",
            3,
        ),
        "2 heads of 4",
    ),
    "windows": (
        core(
            """kt = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, kt) s5 = Reshape(s, apart) m = Add(s5, bias)
            m4 = Reshape(m, joined) p = Softmax(m4) y = MatMul(p, x)""",
            "float[6, 2, 3, 4] x, float[1, 3, 1, 3, 3] bias",
            4,
            apart=[2, 3, 2, 3, 3],
            joined=[6, 2, 3, 3],
        ),
        "2 heads of 4, masked",
    ),
    "spelt-out softmax": (attention(("p = Softmax<axis = -1>(scores)", SPELT)), "2 heads of 4"),
    "maximum taken off": (masked("top = ReduceMax<axes = [-1]>(scaled) scores = Sub(scaled, top)", ""), "2 heads of 4"),
    "dropout": (attention(("o = MatMul(p,", "kept = Dropout(p) o = MatMul(kept,")), "2 heads of 4"),
    "float mask": (masked("scores = Add(scaled, bias)", FLOAT_MASK), "2 heads of 4, masked"),
    "float mask with a guard": (masked("scores = Add(bias, scaled)", FLOAT_MASK, GUARD), "2 heads of 4, masked"),
    "mask of the keys": (masked("scores = Add(scaled, bias)", "float[B, 1, 1, T] bias"), "2 heads of 4, masked"),
    "mask of the queries": (masked("scores = Add(scaled, bias)", "float[S, 1] bias"), "2 heads of 4, masked"),
    "mask before the scale": (
        attention(("scores = Mul(product,", "sum = Add(product, bias) scores = Mul(sum,"), more=FLOAT_MASK),
        "2 heads of 4, masked",
    ),
    "lowest number": (
        masked("m = Where(keep, zero, lowest) scores = Add(scaled, m)", KEEP, GUARD),
        "2 heads of 4, masked",
    ),
    "two masks that overflow": (
        masked(
            "m = Where(keep, zero, lowest) n = Where(also, zero, lowest) t = Add(scaled, m) scores = Add(t, n)",
            f"{KEEP}, bool[B, 1, 1, T] also",
        ),
        "2 heads of 4, masked",
    ),
    "kept above the lowest number": (
        masked("t = Add(scaled, bias) scores = Max(t, lowest)", FLOAT_MASK),
        "2 heads of 4, masked",
    ),
    "filled with minus infinity": (masked("scores = Where(keep, scaled, never)", KEEP), "2 heads of 4, masked"),
    "filled with a guard": (masked("scores = Where(keep, scaled, never)", KEEP, GUARD), "2 heads of 4, masked"),
    "zeros after the softmax": (masked(HIDING, KEEP, ZEROING), "2 heads of 4, masked"),
    "learnt temperature": (
        attention(("scores = Mul(product, half)", "t = Exp(half) scores = Mul(product, t)")),
        "2 heads of 4",
    ),
    "filled with -1e9": (
        masked("hide = Not(keep) scores = Where(hide, low, scaled)", KEEP, low=-1e9),
        "2 heads of 4, masked",
    ),
    "expanded to the scores": (
        masked(
            "like = Shape(scaled) all = Expand(keep, like) scores = Where(all, scaled, lowest)", "bool[B, 1, 1, T] keep"
        ),
        "2 heads of 4, masked",
    ),
    "position bias": (
        masked(
            "scores = Add(scaled, table)", "", inputs="float[B, 3, 8] x", table=_rng.normal(size=(2, 3, 3)).astype("f")
        ),
        "2 heads of 4, biased",
    ),
    "causal": (masked(f"{CAUSAL} scores = Where(seen, scaled, never)", "", inputs=SELF), "2 heads of 4, causal"),
    "causal by Trilu": (
        masked(
            "like = Shape<start = 1, end = 2>(x) square = Concat<axis = 0>(like, like) all = Expand(lowest, square) "
            "m = Trilu(all, n1) scores = Add(scaled, m)",
            "",
            inputs=SELF,
        ),
        "2 heads of 4, causal",
    ),
    "causal constant": (
        masked("scores = Add(scaled, m)", "", inputs="float[B, 3, 8] x", m=np.triu(np.full((3, 3), LOWEST, "f"), 1)),
        "2 heads of 4, causal",
    ),
    "causal table, sliced": (sliced_table("rows = Slice(table, i0, count, i2)"), "2 heads of 4, causal"),
    "causal table, sliced as for a cache": (
        sliced_table("start = Sub(count, count) rows = Slice(table, start, count, i2)"),
        "2 heads of 4, causal",
    ),
    "causal table, sliced from a later row": (
        sliced_table("end = Add(count, i1) rows = Slice(table, i1, end, i2)"),
        "2 heads of 4, biased",
    ),
    "causal table, sliced from a later column": (
        sliced_table("part = Slice(table, i0, count, i2) rows = Slice(part, i1, i6, i3)"),
        "2 heads of 4, masked",
    ),
    "causal, and padded by minus infinity": (
        masked(
            f"{CAUSAL} early = Where(seen, scaled, lowest) scores = Where(keep, early, never)",
            "bool[B, 1, 1, S] keep",
            inputs=SELF,
        ),
        "2 heads of 4, causal",
    ),
    "causal and padded": (
        masked(
            f"{CAUSAL} both = And(seen, keep) scores = Where(both, scaled, lowest)",
            "bool[B, 1, 1, S] keep",
            inputs=SELF,
        ),
        "2 heads of 4, causal",
    ),
    "one key ahead": (
        masked(
            f"{COUNT} next = Add(rows, n1) seen = LessOrEqual(places, next) scores = Where(seen, scaled, never)",
            "",
            inputs=SELF,
        ),
        "2 heads of 4, biased",
    ),
    "heads by the length of the mask": (
        attention(
            ("split", "parts"),
            ("q4 =", "like = Shape(keep) parts = Concat<axis = 0>(like, rest) q4 ="),
            inputs=SELF,
            more="bool[B, S] keep",
            rest=[-1, 4],
        ),
        "2 heads of 4",
    ),
    "not its own key": (
        masked(f"{COUNT} seen = Less(places, rows) scores = Where(seen, scaled, lowest)", "", inputs=SELF),
        "2 heads of 4, masked",
    ),
    "only later keys": (
        masked(f"{COUNT} seen = GreaterOrEqual(places, rows) scores = Where(seen, scaled, never)", "", inputs=SELF),
        "2 heads of 4, masked",
    ),
}
"""Each spelling, with the words by which its match is listed."""

FLOAT16 = in_float16(masked("scores = Add(scaled, bias)", FLOAT_MASK, inputs=SELF))
SOFTMAX_IN_FLOAT32 = in_float16(attention(inputs=SELF))
_softmax = next(k for k, node in enumerate(SOFTMAX_IN_FLOAT32.graph.node) if node.op_type == "Softmax")
SOFTMAX_IN_FLOAT32.graph.node[_softmax].input[0], SOFTMAX_IN_FLOAT32.graph.node[_softmax].output[0] = "up", "wide"
SOFTMAX_IN_FLOAT32.graph.node.insert(_softmax + 1, onnx.helper.make_node("Cast", ["wide"], ["p"], to=10))
SOFTMAX_IN_FLOAT32.graph.node.insert(_softmax, onnx.helper.make_node("Cast", ["scores"], ["up"], to=1))

SQUARE = "float[2, 2, 8] x"
LOOK_ALIKES = {
    "softmax over the queries": (attention(("axis = -1", "axis = 2"), inputs=SELF), "softmax-axis", "p"),
    "softmax over the heads": (attention(("axis = -1", "axis = 1"), inputs=SELF), "softmax-axis", "p"),
    "old softmax over two axes": (attention(("axis = -1", "axis = 2"), inputs=SELF, opset=11), "softmax-axis", "p"),
    "no Transpose back": (
        attention(("Reshape(o4, merge)", "Reshape(o, flat)"), inputs="float[2, 3, 8] x", flat=[2, 3, 8]),
        "heads",
        "y",
    ),
    "no Transpose back at equal sizes": (attention(("Reshape(o4,", "Reshape(o,"), inputs=SQUARE), "heads", "y"),
    "heads interleaved": (attention(("[0, 2, 1, 3]>(o)", "[0, 2, 3, 1]>(o)"), inputs=SELF), "heads", "y"),
    "probabilities as an output": (attention(output="float[?, ?, ?] y, float[?, ?, ?, ?] p"), "shared-tensor", "p"),
    "probabilities that are read": (
        attention(("o4 =", "z = Neg(p) o4 ="), output="float[?, ?, ?] y, float[?, ?, ?, ?] z"),
        "shared-tensor",
        "z",
    ),
    "capped scores": (masked("scores = Tanh(scaled)", ""), "foreign-op", "scores"),
    "negative scale": (attention(half=-0.5), "foreign-op", "scores"),
    "scale at run time": (attention(("product, half", "product, t"), more="float[1] t"), "not-constant", "scores"),
    "gated probabilities": (
        attention(("o = MatMul(p,", "g = Mul(p, gate) o = MatMul(g,"), more="float[2, 1, 1] gate"),
        "foreign-op",
        "g",
    ),
    "zeros by another mask": (
        masked(HIDING, f"{KEEP}, bool[B, 1, S, T] also", (ZEROING[0], ZEROING[1].replace("keep", "also"))),
        "foreign-op",
        "z",
    ),
    "zeros for the visible keys": (
        masked(HIDING, KEEP, (ZEROING[0], ZEROING[1].replace("p, zero", "zero, p"))),
        "foreign-op",
        "z",
    ),
    "guard with another number": (attention((GUARD[0], GUARD[1].replace("zero", "one"))), "foreign-op", "guarded"),
    "filled with a small number": (masked("scores = Where(keep, scaled, low)", KEEP, low=-10.0), "mask", "scores"),
    "rounded scores": (masked("h = Cast<to = 10>(scaled) scores = Cast<to = 1>(h)", ""), "precision", "h"),
    "mask with more samples": (
        masked("scores = Add(scaled, bias)", "float[3, 1, 3, 3] bias", inputs="float[1, 3, 8] x"),
        "broadcast",
        "scores",
    ),
}
"""Each look-alike, with the code of its refusal and the node at fault."""

_TABLES = "both = Concat<axis = -1>(angles, angles) cos = Cos(both) sin = Sin(both)"
_HALVES = "a = Slice(x, i0, i2, last) b = Slice(x, i2, i4, last)"
_TURN = ROTARY[ROTARY.index("minus =") :]
_APART = "ac = Mul(a, cos) bs = Mul(b, sin) bc = Mul(cos, b) sa = Mul(sin, a) first = Sub(ac, bs) second = Add(sa, bc)"
_NARROW = (_TABLES, "cos = Cos(angles) sin = Sin(angles)")
_EVERY_OTHER = (_HALVES, "a = Slice(x, i0, i4, last, i2) b = Slice(x, i1, i4, last, i2)")
_STACK = "u = Unsqueeze({}, last) w = Unsqueeze({}, last) pairs = Concat<axis = -1>(u, w) {} = Reshape(pairs, flat)"
_STORED = np.tile(_rng.normal(size=(9000, 1, 2)), (1, 2, 2)).astype("f")[:, 0]
ROTARIES = {
    "halves": (rotary(), "4 channels, halves"),
    "angles for each sample": (rotary(angles="B, 1, S, 2"), "4 channels, halves"),
    "angles without a batch": (rotary(angles="S, 2"), "4 channels, halves"),
    "heads after the tokens": (rotary(x="B, S, 2, 4", angles="B, S, 1, 2"), "4 channels, halves"),
    "three axes": (rotary(x="B, S, 4", angles="S, 2"), "4 channels, halves"),
    "split": (rotary((_HALVES, "a, b = Split<axis = 3>(x)")), "4 channels, halves"),
    "the other way round": (rotary(("y = Add(", "y = Sub(")), "4 channels, halves"),
    "each half apart": (
        rotary(_NARROW, (_TURN, f"{_APART} y = Concat<axis = -1>(first, second)")),
        "4 channels, halves",
    ),
    "pairs apart": (
        rotary(_NARROW, _EVERY_OTHER, (_TURN, f"{_APART} {_STACK.format('first', 'second', 'y')}"), flat=[0, 0, 0, 4]),
        "4 channels, pairs",
    ),
    "pairs with repeated tables": (
        rotary(
            (
                "both = Concat<axis = -1>(angles, angles)",
                "lone = Unsqueeze(angles, last) twin = Expand(lone, i2) both = Reshape(twin, flat)",
            ),
            _EVERY_OTHER,
            ("partner = Concat<axis = -1>(minus, a)", _STACK.format("minus", "a", "partner")),
            flat=[0, 0, 0, 4],
        ),
        "4 channels, pairs",
    ),
    "part of a head": (
        rotary(
            ("Mul(x, cos)", "Mul(front, cos)"),
            ("straight =", "front = Slice(x, i0, i4, last) rest = Slice(x, i4, i6, last) straight ="),
            ("y = Add(straight, across)", "turned = Add(straight, across) y = Concat<axis = -1>(turned, rest)"),
            x="B, 2, S, 6",
        ),
        "4 of 6 channels, halves",
    ),
    "stored tables": (
        rotary(
            (_TABLES, "c = Gather(cosines, ids) s = Gather(sines, ids) cos = Unsqueeze(c, i1) sin = Unsqueeze(s, i1)"),
            angles="",
            more="int64[B, S] ids",
            cosines=np.cos(np.tile(_STORED, (2, 1))),
            sines=np.sin(np.tile(_STORED, (2, 1))),
        ),
        "4 channels, halves",
    ),
}
ROTARY_LOOK_ALIKES = {
    "no sign": (rotary(("Neg(b)", "Identity(b)")), "rotation", "y"),
    "tables as inputs": (rotary((_TABLES, ""), angles="", more="float[S, 4] cos, float[S, 4] sin"), "table", "y"),
    "other angles in the second half": (
        rotary(("(angles, angles)", "(angles, more)"), more="float[1, 1, S, 2] more"),
        "table",
        "y",
    ),
    "angles for each head": (rotary(angles="1, 2, S, 2"), "broadcast", "y"),
}

SIZES = (
    {"B": 2, "S": 3, "T": 5, "P": 2},
    {"B": 1, "S": 1, "T": 1, "P": 0},
    {"B": 3, "S": 4, "T": 4, "P": 1},
    {"B": 0, "S": 3, "T": 2, "P": 1},
    {"B": 2, "S": 0, "T": 2, "P": 1},
    {"B": 2, "S": 2, "T": 0, "P": 1},
)


def feeds_for(proto, sizes, rng, *, broadcasts=False):
    """Inputs whose masks hide some whole rows. With `broadcasts`, some dynamic sizes are 1, whatever their names."""
    feeds = {}
    for value in proto.graph.input:
        tensor, dtype = value.type.tensor_type, onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [
            dim.dim_value or (1 if broadcasts and rng.random() < 0.3 else sizes[dim.dim_param])
            for dim in tensor.shape.dim
        ]
        is_kept = (rng.random(shape) < 0.7) & (rng.random([*shape[:-1], 1]) < 0.7)
        values = rng.standard_normal(shape)
        if value.name == "bias":
            values = np.where(is_kept, values, rng.choice([np.finfo(dtype).min, -math.inf], [*shape[:-1], 1]))
        feeds[value.name] = (is_kept if dtype.kind == "b" else abs(values) * 9 if dtype.kind == "i" else values).astype(
            dtype
        )
    return feeds


def runs_of(original, seed=0, sizes=SIZES):
    """Each set of inputs that the model takes, among some at each of these sizes, with its outputs."""
    rng = np.random.default_rng(seed)
    cases = [feeds_for(original, each, rng) for each in sizes]
    cases += [feeds_for(original, sizes[2], rng, broadcasts=True) for _ in range(6)]
    if any(node.op_type == "Einsum" for node in original.graph.node):  # An empty one kills the process.
        cases = [each for each in cases if all(array.size for array in each.values())]
    runs = []
    with suppress(Exception):  # ONNX Runtime's errors have no common class.
        loaded = session(original)
        for feeds in cases:
            with suppress(Exception):
                runs.append((feeds, loaded.run(None, feeds)))
    return runs


def assert_same_everywhere(original, result, *, seed=0, sizes=SIZES, tolerance=2e-5, optimize=(False, True)):
    """Both give the same, NaN too, on the inputs that the original takes. Returns the number of those."""
    runs = runs_of(original, seed, sizes)
    for loaded in (session(result, each) for each in optimize):
        for feeds, expected in runs:
            for old, new in zip(expected, loaded.run(None, feeds), strict=True):
                assert (new.shape, new.dtype) == (old.shape, old.dtype)
                extent = abs(old[np.isfinite(old)].astype(float)).max(initial=1)
                np.testing.assert_allclose(new, old, rtol=0, atol=tolerance * extent)
    return len(runs)
