"""The settings with which a model is run."""

from dataclasses import dataclass, replace
from typing import Self

from normviz.graph.index import Node
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import AS_DECLARED, FLOAT32, FLOAT64, TRUE_ROUNDING, Arithmetic
from normviz.providers.catalogue import CPU, label


@dataclass(frozen=True)
class Run:
    """One way to run a model: in which arithmetic, on which provider, and with which of the runtime's optimizations."""

    arithmetic: Arithmetic = AS_DECLARED
    provider: str = CPU
    is_optimized: bool = False
    disabled: tuple[str, ...] = ()
    """The passes of the runtime's optimizer that are switched off."""

    @classmethod
    def exact(cls, provider: str, subject: Subject) -> Self:
        """The run that computes the model as ONNX defines it: without optimizations, and with 16-bit results rounded.

        A device rounds those results by itself. On the CPU the rounding has to be added.
        """
        return cls(TRUE_ROUNDING if provider == CPU and subject.has_16_bits else AS_DECLARED, provider)

    @classmethod
    def default(cls, provider: str) -> Self:
        """The run that users get, from a session with default options."""
        return cls(AS_DECLARED, provider, is_optimized=True)

    def keeping(self, nodes: frozenset[Node]) -> Self:
        """The same run with these nodes kept in float32, so that nothing is rounded between them."""
        return replace(self, arithmetic=replace(self.arithmetic, kept=nodes))

    def __str__(self) -> str:
        if self.is_optimized:
            return f"{label(self.provider)}, default session"
        return (
            f"{label(self.provider)}, {'16-bit rounding simulated' if self.arithmetic.rounded else 'optimizations off'}"
        )


IN_FLOAT32, IN_FLOAT64 = Run(FLOAT32), Run(FLOAT64)
