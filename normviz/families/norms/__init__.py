"""The family `norms`: the statistical norms, LRN, Clip, and the Convs beside GroupNorms.

It has no forms of its own to offer, since each target lists those that suit its runtime.
"""

from normviz.families.norms.clip import Clip
from normviz.families.norms.convs import Conv
from normviz.families.norms.forms.conv import of_lone_convs
from normviz.families.norms.lesson.clip import ClipLesson
from normviz.families.norms.lesson.conv import ConvLesson
from normviz.families.norms.lesson.lrn import LrnLesson
from normviz.families.norms.lesson.norm import NormLesson
from normviz.families.norms.lrn import Lrn
from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm import Norm, NormOp
from normviz.families.norms.recognition import recognize
from normviz.render.lesson.lesson import Lesson
from normviz.rewrite.family import Family

_LESSONS: dict[type, type[Lesson]] = {
    Norm: NormLesson,
    NormOp: NormLesson,
    Lrn: LrnLesson,
    Clip: ClipLesson,
    Conv: ConvLesson,
}

FAMILY = Family(
    name="norms",
    kinds=(*(kind.value for kind in Kind), Lrn.kind, Clip.kind, Conv.kind),
    find=recognize,
    lesson=lambda finding, refusal, form: _LESSONS[type(finding)](finding, refusal, form),
    remarks=of_lone_convs,
    is_default=True,
)
