"""The roles of a norm's constants, and the stages of a chain, by which a lesson tells an epsilon from a bias."""

from enum import IntEnum

from normviz.render.lesson.formula import GATHERING, Call, Expression, Operand, Step
from normviz.render.lesson.roles import Role

EPSILON = Role(
    "ε",
    "epsilon, which keeps the divisor from zero",
    1e-5,
    "v",
    "Without ε, a group with no spread would be divided by zero.",
)
SCALE = Role("γ", "gamma, a learnt scale", result="y")
BIAS = Role("β", "beta, a learnt shift", result="y")
INNER_SCALE = Role("w", "this op's own scale")
INNER_BIAS = Role("e", "this op's own shift")


class Stage(IntEnum):
    """How far a norm has got at some step. It is read off the formulas, so a look-alike has one too."""

    INPUT = 0
    POWERED = 1
    SPREAD = 2
    DIVIDED = 3


class Stages:
    """Works out the stage of each step of one chain once."""

    def __init__(self) -> None:
        self._known: dict[Step, Stage] = {}

    def of(self, expression: Expression | None) -> Stage:
        if isinstance(expression, Step):
            if expression not in self._known:
                self._known[expression] = self.of(expression.formula)
            return self._known[expression]
        return self._of_call(expression) if isinstance(expression, Call) else Stage.INPUT

    def _of_call(self, made: Call) -> Stage:
        stages = [self.of(operand) for operand in made.operands]
        if max(stages) == Stage.INPUT and _is_power(made):
            return Stage.POWERED
        if max(stages) == Stage.POWERED and made.function in GATHERING:
            return Stage.SPREAD
        is_divisor = made.function == "/" and stages[1] == Stage.SPREAD
        is_inverted = made.function == "power" and stages[0] == Stage.SPREAD and _is_negative(made)
        return Stage.DIVIDED if is_divisor or is_inverted else max(stages)


def _is_power(made: Call) -> bool:
    is_product = made.function == "·" and all(isinstance(operand, Step) for operand in made.operands)
    return is_product or made.function in ("power", "abs")


def _is_negative(power: Call) -> bool:
    exponent = power.operands[1]
    number = exponent.fact.uniform if isinstance(exponent, Operand) else exponent
    return isinstance(number, float) and number < 0
