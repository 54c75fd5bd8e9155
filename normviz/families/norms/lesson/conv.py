"""The lesson of a Conv. It is no norm, and only its layout is at stake."""

from collections.abc import Iterator

from normviz.render.lesson.page import Page, content, paragraph
from normviz.render.numbers import shape_text
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form

_FIRST = "channels first, so that each channel is a whole image in memory"
_LAST = "channels last, so that the channels of one position lie together in memory"


def conv(finding: Finding, form: Form | None) -> Iterator[Page]:
    node = finding.anchor
    own, other = (_FIRST, _LAST) if node.op == "Conv" else (_LAST, _FIRST)
    shapes = f"It turns {shape_text(node.fact(0).shape)} into {shape_text(node.result.shape)}"
    parts = [
        paragraph(f"{node.proto.op_type} slides learnt filters over its input. {shapes}, with the {own}."),
        paragraph("It is no norm. It is listed because ONNX Runtime's CUDA kernel for GroupNorm takes channels last."),
    ]
    yield Page(node.proto.op_type, content(parts), (node,))
    if form:
        sentence = f"The form '{form.name}' writes {form.summary}. It takes the same sums, with the {other}."
        parts = [paragraph(sentence), paragraph("Where two opposite Transposes meet, both are dropped.")]
        yield Page(f"As {form.name}", content(parts), form.nodes, is_form=True)
