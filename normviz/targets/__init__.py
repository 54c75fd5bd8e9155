"""The targets, which say where a model is to run. Each target is described by one file of data."""

from normviz.errors import NormvizError
from normviz.targets import ort_cpu, ort_cuda, portable, standard
from normviz.targets.target import Target

DEFAULT_TARGET = standard.TARGET.name
TARGETS: dict[str, Target] = {}
"""The registered targets, by name. The commands and the inspector offer all of them."""


def register(target: Target) -> None:
    TARGETS[target.name] = target


def target_named(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise NormvizError(f"There is no target {name!r}. Choose one of {', '.join(map(repr, TARGETS))}.")
    return TARGETS[name]


register(standard.TARGET)
register(ort_cpu.TARGET)
register(ort_cuda.TARGET)
register(portable.TARGET)
