"""The standard opsets that normviz works with, and the IR versions that go with them."""

from typing import NamedTuple

OLDEST = 7
"""The oldest opset that is converted. Before it, broadcasting and many attributes worked differently."""

_LOWEST_IR = {23: 11, 21: 10, 19: 9, 15: 8, 12: 7}


class OpsetRange(NamedTuple):
    """The standard opsets that the graphs and functions of an edited model may have. A bound of 0 is no bound."""

    floor: int = 0
    ceiling: int = 0

    def nearest(self, opset: int) -> int:
        raised = max(opset, self.floor)
        return min(raised, self.ceiling or raised)


def ir_version_for(opset: int) -> int:
    """The lowest IR version that suits an opset. It is at least 4, from which a weight need not be an input."""
    return next((ir for floor, ir in _LOWEST_IR.items() if opset >= floor), 4)
