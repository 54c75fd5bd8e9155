"""The time step of a diffusion model, whose sines and cosines are far less accurate at 999 than at 1."""

import math

import numpy as np

from normviz.graph.facts import FLOATS
from normviz.graph.index import Scope
from normviz.measure.inputs.uses import MOVING
from normviz.measure.inputs.variations import Variation

_LAST_ANGLE = 999


def late_time_steps(main: Scope) -> list[Variation]:
    """A variation that sets a diffusion model's time step so high that an angle reaches 999, if there is such an input.

    Any input of at most one axis that leads to a sine or cosine is taken for a time step.
    """
    fills = {}
    for name in (name for name in main.required if (main.fact(name).rank or 0) <= 1):
        if gain := _gain_up_to_a_sine(main, name):
            value = _LAST_ANGLE / max(gain, 1)
            fills[name] = value if main.fact(name).dtype in FLOATS else math.ceil(value)
    return [Variation("a late time step", fills=fills)] if fills else []


def _gain_up_to_a_sine(main: Scope, name: str) -> float:
    """The largest constant factor by which an input is scaled before it reaches a Sin or Cos.

    It is 0 if no Sin or Cos is reached by scaling and moving values alone.
    """
    gains = {name: 1.0}
    for node in (node for node in main.nodes if node.inputs and not gains.keys().isdisjoint(node.inputs)):
        gain = max(gains.get(each, 0) for each in node.inputs)
        if node.op in ("Sin", "Cos"):
            return gain
        if node.op == "Mul":
            numbers = (node.scope.fact(each).numbers for each in node.inputs if each not in gains)
            gains[node.output] = gain * max(
                (float(np.abs(each).max()) for each in numbers if each is not None), default=1
            )
        elif node.op in MOVING:
            gains |= dict.fromkeys(node.outputs, gain)
    return 0
