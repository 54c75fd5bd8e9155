"""The lesson of an LRN."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType

from normviz.families.norms.codes import NormCode
from normviz.families.norms.lesson.common import Counterexample, NativeOpLesson, of_one_node, what_is_written
from normviz.families.norms.lesson.roles import Stage
from normviz.families.norms.lrn import Lrn
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.render.lesson.chain import Reading
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Call, Expression, call
from normviz.render.lesson.roles import EXPONENT, Role
from normviz.render.lesson.script import Script
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal

ALPHA = Role("α", "alpha, how much the neighbours count")
OFFSET = Role("k", "an offset, which keeps the divisor from zero", result="v")

_NEGLIGIBLE_ALPHA = 0.01


class LrnLesson(NativeOpLesson):
    finding: Lrn
    purpose = "Local response normalization damps each number by the squares in the channels around it."
    formula = "y = x / (bias + alpha · mean square in the window)^beta"
    roles = MappingProxyType(
        {("Add", Stage.SPREAD): OFFSET, ("Sum", Stage.SPREAD): OFFSET, ("Mul", Stage.SPREAD): ALPHA}
    )

    def checks(self) -> Iterator[str]:
        if self.finding.is_native:
            yield of_one_node(self.finding.anchor)
            return
        size, bias, alpha, beta = (self.finding.attributes[name] for name in ("size", "bias", "alpha", "beta"))
        before, after = (size - 1) // 2, size // 2
        yield f"The window runs along the channels alone, and spans {size} of them."
        yield f"It is padded with zeros as LRN's is, by {before} before and {after} after, and they count."
        yield f"The rest is (k + α · mean)^p with constants: k = {bias:.4g}, α = {alpha:.4g}, p = {beta:.4g}."

    def what_is_written(self, form: Form) -> str:
        return what_is_written(form, Lrn.kind, self.finding.attributes)

    def define(self, script: Script, node: Node) -> bool:
        x, given = script.by_tensor.get(node.input(0)), self.finding.attributes
        if node.op != Lrn.kind or x is None or not x.shape:
            return False
        size = int(given["size"])
        sentence = f"LRN averages the squares in a window of {size} channels around each one, with zeros past the ends."
        mean = script.inner(node, "m", _window(call("power", x, 2.0), size), x.shape, sentence, "Window")
        energy = call("·", script.attribute(given["alpha"], ALPHA), mean)
        base = call("+", script.attribute(given["bias"], OFFSET), energy)
        formula = call("/", x, call("power", base, script.attribute(given["beta"], EXPONENT)))
        script.result(node, "y", formula, "The larger its neighbours, the more an element is damped.", "Divide")
        return True

    def reading(self, node: Node, formula: Expression) -> Reading:
        if node is self.finding.end and not self.finding.refusal:
            return Reading("y", "The larger its neighbours along the channels, the more an element is damped.")
        return super().reading(node, formula)

    def input_values(self, trial: Example) -> Array:
        """The numbers of the tiny input, which are made larger if α is tiny, so that the damping shows."""
        is_faint = any(abs(trial.value(alpha)).max() < _NEGLIGIBLE_ALPHA for alpha in self.chain.with_role(ALPHA))
        return 10 * trial.x if is_faint else trial.x

    def counterexamples(self, example: Example, refusal: Refusal) -> Iterator[Counterexample]:
        """Yield the example with what LRN gives on it, if the chain was refused for its window.

        That result comes from the chain's own steps, with LRN's window in the place of the pooling.
        """
        pool = next((step for step in self.chain.steps if step.node is self.chain.finding.anchor), None)
        window = next((made for made in pool.calls if made.function == "window"), None) if pool else None
        if refusal.code != NormCode.WINDOW or pool is None or window is None:
            return
        unpadded = [
            step for step in pool.sources[0].lineage() if not any(made.function == "pad" for made in step.calls)
        ]
        squares = next((step for step in unpadded if step.shape == self.chain.input.shape), None)
        if squares is None or squares.formula is None or example.value(pool).size != example.x.size:
            return
        (size,) = window.numbers
        own = _window(squares, size)
        mended = replace(example, instead={pool: example.value(own).reshape(example.value(pool).shape)})
        yield Counterexample(
            example, mended.value(self.chain.result), f"LRN with size = {size} and the chain's constants"
        )


def _window(squares: Expression, size: int) -> Call:
    """The mean over LRN's window, which is padded with zeros."""
    return Call("window", (Call("pad", (squares,), (1,), ((size - 1) // 2, size // 2)),), (1,), (size,))
