"""Forms, targets and a family that normviz does not have, written from outside it as docs/architecture.md describes."""

from types import MappingProxyType

from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.forms.native import Native
from normviz.families.norms.meaning import Kind
from normviz.families.norms.reference import reference
from normviz.rewrite.family import Family
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal
from normviz.targets import register
from normviz.targets.target import Target


class Skip(NormForm):
    """A LayerNorm with the Add before it, as a vendor's op that has two data inputs and gives the sum too."""

    name = "skip"
    op = "com.microsoft::SkipLayerNormalization"
    domains = MappingProxyType({"com.microsoft": 1})

    @property
    def neighbours(self):
        return (self.finding.scope.producers.get(self.finding.x),)

    def fits(self):
        (add,) = self.neighbours
        is_sum = add is not None and add.op == "Add" and add.fact(0).shape == add.fact(1).shape
        return self.finding.kind == Kind.LAYER and is_sum

    def write(self, builder):
        operands = [*map(builder.outer, self.neighbours[0].inputs), *builder.parameters()]
        y, _, _, total = builder.node_with_outputs(4, self.op, *operands, epsilon=self.meaning.attributes["epsilon"])
        builder.output(y)
        builder.output(total, self.finding.x)

    def reference(self, feeds):
        total = sum(feeds[name].astype(float) for name in self.neighbours[0].inputs)
        return {self.finding.x: total, self.finding.end.output: reference(self.meaning, total, feeds)}


class WithResidual(NormForm):
    """A LayerNorm with the Add after it, which may be the Add that `Skip` wants for the next."""

    name = "with-residual"
    op = "LayerNormalization"
    lowest_opset = 17

    @property
    def neighbours(self):
        return tuple(self.finding.scope.readers.get(self.finding.end.output, ()))

    def fits(self):
        return self.finding.kind == Kind.LAYER and [node.op for node in self.neighbours] == ["Add"]

    def write(self, builder):
        (add,) = self.neighbours
        y = builder.node(self.op, builder.enter(), *builder.parameters(), **self.meaning.attributes)
        builder.output(builder.node("Sum", y, builder.outer(self.inputs[-1])), add.output)

    def reference(self, feeds):
        (add,) = self.neighbours
        return {add.output: super().reference(feeds)[self.finding.end.output] + feeds[self.inputs[-1]]}


def _three_axes_only(finding):
    if finding.end.result.rank != 3:
        return Refusal(Code.RUNTIME, finding.anchor, "The toy runtime takes three dimensions.")
    return None


def register_toys():
    objections = {Skip.op: _three_axes_only}
    register(Target("toy", "A toy runtime", (Skip, Native), on_request=(WithResidual,), objections=objections))
    register(Target("strict-toy", "A toy with one form", (Skip,), on_request=(WithResidual,), objections=objections))


class Softsign(Finding):
    """Nodes that compute x / (|x| + 1)."""

    kind = "Softsign"

    def reference(self, feeds):
        x = feeds[self.x].astype(float)
        return x / (abs(x) + 1)


class NativeSoftsign(Form):
    name = "native"
    op = "Softsign"

    def write(self, builder):
        builder.output(builder.node(self.op, builder.outer(self.finding.x)))


def _softsigns(loaded):
    for div in (node for node in loaded.main.walk() if node.op == "Div"):
        x, add = div.input(0), div.scope.producers.get(div.input(1))
        size = add and add.op == "Add" and add.scope.producers.get(add.input(0))
        if not size or (size.op, size.input(0)) != ("Abs", x):
            continue
        if (add.fact(1).uniform, add.fact(1).shape) == (1, ()):
            yield Softsign.found(div, [x])
        else:
            yield Softsign.refused(div, x, [size, add, div], Refusal("not-one", add, f"{add} adds another number."))


SOFTSIGN = Family(name="softsign", kinds=(Softsign.kind,), find=_softsigns, forms=(NativeSoftsign,))
