"""Choose the lesson for a finding of the family `attention`."""

from normviz.families.attention.dot_product.finding import Attention
from normviz.families.attention.dot_product.lesson import AttentionLesson
from normviz.families.attention.rotary.finding import Rotary
from normviz.families.attention.rotary.lesson import RotaryLesson
from normviz.render.lesson.lesson import Lesson
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal

_LESSONS: dict[type, type[Lesson]] = {Attention: AttentionLesson, Rotary: RotaryLesson}


def lesson_for(finding: Finding, refusal: Refusal | None = None, form: Form | None = None) -> Lesson:
    return _LESSONS.get(type(finding), Lesson)(finding, refusal, form)
