"""An op that is a whole norm, spelt out as the steps of its definition."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from normviz.families.norms.interpreter.ops import aten_arguments
from normviz.families.norms.lesson.meanings import CENTRED, VARIANCE
from normviz.families.norms.lesson.roles import BIAS, EPSILON, INNER_BIAS, INNER_SCALE, SCALE
from normviz.families.norms.meaning import DEFAULT_EPSILON, Addend, Kind, Meaning, Parameter
from normviz.families.norms.norm_ops import recognize_norm_op, weights_at
from normviz.graph.index import Node
from normviz.graph.inference.shapes import is_aten_norm
from normviz.graph.sizes import Shape, product, quotient
from normviz.render.lesson import roles
from normviz.render.lesson.formula import Call, Expression, Operand, Step, axes_text, call
from normviz.render.lesson.script import Script
from normviz.rewrite.refusal import Refusal

_OF_MEAN_VARIANCE_NORM = 1e-9


def define(script: Script, node: Node) -> bool:
    """Write the steps of a norm op's definition. Returns False for any other node, or if too little is known of it."""
    x = script.by_tensor.get(node.input(0))
    if x is None or not x.shape:
        return False
    definition = _DefinitionSteps(script, node)
    if node.op == "BatchNormalization" and len(x.shape) > 1 and not node.attribute("training_mode"):
        definition.batch_norm(x)
    elif node.op == "MeanVarianceNormalization":
        definition.mean_variance_norm(x)
    elif (meaning := _meaning_of(node)) and _fits(meaning, x.shape):
        definition.norm(x, meaning)
    return bool(definition.finish())


def _meaning_of(node: Node) -> Meaning | None:
    if finding := recognize_norm_op(node):
        return finding.meaning
    if node.op == Kind.GROUP:
        attributes = {
            "num_groups": node.attribute("num_groups", 0),
            "epsilon": node.attribute("epsilon", DEFAULT_EPSILON),
        }
        return Meaning(Kind.GROUP, attributes, weights_at(node, 1, 2))
    if is_aten_norm(node):
        with suppress(Refusal):
            sizes, epsilon, scale, bias = aten_arguments(node)
            weights = {role: Parameter((), name=name) for role, name in (("scale", scale), ("bias", bias)) if name}
            if node.attribute("operator") == "layer_norm":
                return Meaning(Kind.LAYER, {"axis": -len(sizes), "epsilon": epsilon}, weights)
            return Meaning(Kind.GROUP, {"num_groups": sizes[0], "epsilon": epsilon}, weights)
    return None


def _fits(meaning: Meaning, shape: Shape) -> bool:
    if meaning.kind == Kind.GROUP:
        return len(shape) > 1 and quotient(product(shape[1:]), int(meaning.attributes["num_groups"])) is not None
    return len(shape) >= (3 if meaning.kind == Kind.INSTANCE else -meaning.attributes["axis"])


@dataclass
class _DefinitionSteps:
    """Writes the steps of one norm op's definition into a lesson's script.

    Each step is held back until the next comes, since only the last gives the node's output.
    """

    script: Script
    node: Node
    _pending: list[tuple[str, Expression, Shape, str, str]] = field(default_factory=list)

    def finish(self) -> Step | None:
        if not self._pending:
            return None
        letter, formula, _, sentence, title = self._pending.pop()
        return self.script.result(self.node, letter, formula, sentence, title)

    def _hold(self, letter: str, formula: Expression, shape: Shape | None, sentence: str, title: str) -> None:
        self._pending.append((letter, formula, shape or (), sentence, title))

    def _last(self) -> Step:
        return self.script.inner(self.node, *self._pending.pop())

    def norm(self, x: Step, meaning: Meaning) -> None:
        if meaning.addends:
            addends = [self._addend(addend, x) for addend in meaning.addends]
            self._hold("x", call("+", x, *addends), x.shape, f"{self._op} first adds to its input.", "Add")
            x = self._last()
        for step in (step for step in meaning.before if step.op == "Transpose"):
            self._transpose(x, step.argument, "The op takes the channels last. Its formula needs them on axis 1.")
            x = self._last()
        self._core(x, meaning)
        if meaning.silu:
            y = self._last()
            sentence = "The op ends with SiLU: each element times its sigmoid, which lies between 0 and 1."
            self._hold("y", call("·", y, call("sigmoid", y)), y.shape, sentence, "SiLU")
        for step in (step for step in meaning.after if step.op == "Transpose"):
            self._transpose(self._last(), step.argument, "The channels go back to the last axis.")

    def batch_norm(self, x: Step) -> None:
        mean, variance = (_along(self.script.read(self.node.input(k), roles.CONSTANT), (1,), x) for k in (3, 4))
        epsilon = self.script.attribute(self.node.attribute("epsilon", DEFAULT_EPSILON), EPSILON)
        formula = call("/", call("−", x, mean), call("sqrt", call("+", variance, epsilon)))
        sentence = (
            "BatchNormalization takes no statistics of its own. It is given a mean and a variance for each index of "
            "axis 1. It subtracts the mean, and divides by the root of the variance."
        )
        self._hold("z", formula, x.shape, sentence, "BatchNorm")
        self._affine(weights_at(self.node, 1, 2), by_channel=True)

    def mean_variance_norm(self, x: Step) -> None:
        rank = len(x.shape or ())
        axes = sorted({axis % rank for axis in self.node.attribute("axes", [0, 2, 3]) or range(rank)})
        d, variance = self._moments(x, axes)
        epsilon = self.script.attribute(self.node.attribute("epsilon", _OF_MEAN_VARIANCE_NORM), EPSILON)
        formula = call("/", d, call("+", call("sqrt", variance), epsilon))
        self._hold(
            "z", formula, x.shape, "Dividing by its standard deviation gives each group variance 1.", "Normalize"
        )

    @property
    def _op(self) -> str:
        return self.node.proto.op_type

    def _core(self, x: Step, meaning: Meaning) -> None:
        shape, weights = x.shape or (), dict(meaning.parameters)
        if meaning.kind != Kind.GROUP:
            first = 2 if meaning.kind == Kind.INSTANCE else len(shape) + int(meaning.attributes["axis"])
            self._standardize(x, range(first, len(shape)), meaning)
            self._affine(weights, by_channel=meaning.kind == Kind.INSTANCE)
            return
        groups = int(meaning.attributes["num_groups"])
        rows = shape[0], groups, quotient(product(shape[1:]), groups) or 1
        sentence = f"{self._op} splits each sample's channels into groups of neighbours. Each group is one row here."
        self._hold("x", Call("reshape", (x,), shape=rows), rows, sentence, "Groups")
        self._standardize(self._last(), [2], meaning)
        if self.node.op == Kind.GROUP and self.node.scope.opset < 21 and self.node.fact(1).shape == (groups,):
            self._affine(weights, by_channel=True)  # Version 18 has its weights by group.
            weights = {}
        sentence = "The rows go back into the shape of the input."
        self._hold("z", Call("reshape", (self._last(),), shape=shape), shape, sentence, "Ungroup")
        self._affine(weights, by_channel=True)

    def _standardize(self, x: Step, axes: Iterable[int], meaning: Meaning) -> None:
        if meaning.kind == Kind.RMS:
            sentence = f"{self._op} subtracts no mean. It averages the squares of each group."
            d, spread = x, self._mean("m", call("power", x, 2.0), x, axes, sentence, "Mean square")
            sentence = "Dividing by the root of that gives each group a mean square of 1, apart from the effect of ε."
        else:
            d, spread = self._moments(x, list(axes))
            sentence = "Dividing by its standard deviation gives each group variance 1, apart from the effect of ε."
        epsilon = self.script.attribute(meaning.attributes["epsilon"], EPSILON)
        self._hold("z", call("/", d, call("sqrt", call("+", spread, epsilon))), x.shape, sentence, "Normalize")

    def _moments(self, x: Step, axes: list[int]) -> tuple[Step, Step]:
        sentence = (
            f"{self._op} is a whole norm in one node: it gives each group mean 0 and variance 1, where a group runs "
            f"along {axes_text(tuple(axes))} of its input. It begins with μ (mu), the mean of each group."
        )
        mean = self._mean("μ", x, x, axes, sentence, "Mean")
        self._hold("d", call("−", x, mean), x.shape, CENTRED, "Centre")
        d = self._last()
        return d, self._mean("σ²", call("power", d, 2.0), x, axes, VARIANCE, "Variance")

    def _mean(self, letter: str, terms: Expression, x: Step, axes: Iterable[int], sentence: str, title: str) -> Step:
        formula = Call("mean", (terms,), tuple(axes))
        shape = tuple(1 if axis in formula.axes else size for axis, size in enumerate(x.shape or ()))
        self._hold(letter, formula, shape, sentence, title)
        return self._last()

    def _affine(self, weights: dict[str, Parameter], *, by_channel: bool) -> None:
        """Add the step that applies the op's scale and bias.

        Where the op is one node of a longer chain, its weights get other letters, and γ and β are kept for the chain's.
        """
        finding = self.script.lesson.finding
        is_inner = self.node is not finding.end and self.node is finding.anchor
        options = {"scale": (SCALE, INNER_SCALE, "·", 1), "bias": (BIAS, INNER_BIAS, "+", 0)}
        names = {role: weight.name for role, weight in weights.items()}
        if not names:
            return
        if is_inner and all(self.script.scope.fact(name).uniform == options[role][3] for role, name in names.items()):
            letter, formula, shape, sentence, title = self._pending.pop()
            self._hold(letter, formula, shape, f"{sentence} The op's own scale is 1 here, and its shift is 0.", title)
            return
        z = self._last()
        formula = z
        for role, name in names.items():
            weight = self.script.read(name, options[role][1] if is_inner else options[role][0])
            formula = call(options[role][2], formula, _along(weight, (1,), z) if by_channel else weight)
        done = " and ".join({"scale": "scales", "bias": "shifts"}[role] for role in names)
        each = ", by one number for each index of axis 1" if by_channel else ""
        self._hold("y", formula, z.shape, f"Then {self._op} {done} the result{each}.", "Scale")

    def _addend(self, addend: Addend, x: Step) -> Expression:
        """The expression for a tensor that the op adds to `x`.

        The addend's steps, if it has any, are a Reshape that lays it along the channels, and perhaps the samples too.
        """
        tensor = self.script.read(addend.name, roles.TENSOR)
        if not addend.steps:
            return tensor
        target = addend.steps[0].argument
        return _along(tensor, tuple(axis for axis, size in enumerate(target, 4 - len(target)) if size != 1), x)

    def _transpose(self, x: Step, perm: tuple[int, ...], sentence: str) -> None:
        shape = tuple((x.shape or ())[axis] for axis in perm)
        self._hold(x.symbol[0], Call("transpose", (x,), perm), shape, sentence, "Transpose")


def _along(tensor: Step | Operand, axes: tuple[int, ...], x: Step) -> Call:
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape or ()))
    return Call("along", (tensor,), axes, shape=shape)
