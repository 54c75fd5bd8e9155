"""Find, inspect and fold the normalization layers that exporters take apart in ONNX models."""

from normviz.api import compare, fold, load
from normviz.errors import NormvizError, OutputsDifferError
from normviz.examples import example
from normviz.match import Match
from normviz.measure.comparison import Comparison
from normviz.review import Review
from normviz.ui import inspect

__all__ = [
    "Comparison",
    "Match",
    "NormvizError",
    "OutputsDifferError",
    "Review",
    "compare",
    "example",
    "fold",
    "inspect",
    "load",
]
