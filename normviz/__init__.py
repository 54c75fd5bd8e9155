"""Find, inspect and fold the normalization layers that exporters take apart in ONNX models."""

from normviz.api import check, compare, diff, fold, load
from normviz.errors import NormvizError, OutputsDifferError
from normviz.examples import example
from normviz.families.rules.rule import Rule
from normviz.review.audit import Audit
from normviz.review.check import Check
from normviz.review.comparison import Comparison, FormComparison
from normviz.review.conversion import Conversion
from normviz.review.diff import Diff
from normviz.review.match import Match
from normviz.review.mix import Mix
from normviz.review.overview import Overview
from normviz.review.review import Review
from normviz.rewrite.form import Form
from normviz.ui import inspect

__all__ = [
    "Audit",
    "Check",
    "Comparison",
    "Conversion",
    "Diff",
    "Form",
    "FormComparison",
    "Match",
    "Mix",
    "NormvizError",
    "OutputsDifferError",
    "Overview",
    "Review",
    "Rule",
    "check",
    "compare",
    "diff",
    "example",
    "fold",
    "inspect",
    "load",
]
