"""The lesson of a Conv. Its forms change only the layout of its tensors."""

from collections.abc import Iterator

from normviz.families.norms.lesson.common import of_one_node
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, content, paragraph
from normviz.render.numbers import shape_text
from normviz.rewrite.form import Form

_FIRST = "channels first, so that each channel is a whole image in memory"
_LAST = "channels last, so that the channels of one position lie together in memory"


class ConvLesson(Lesson):
    def checks(self) -> Iterator[str]:
        yield of_one_node(self.finding.anchor)

    def chain_pages(self) -> Iterator[Page]:
        node = self.finding.anchor
        shapes = f"It turns {shape_text(node.fact(0).shape)} into {shape_text(node.result.shape)}"
        layout = _FIRST if node.op == "Conv" else _LAST
        sentences = [
            f"{node.proto.op_type} slides learnt filters over its input. {shapes}, with the {layout}.",
            "It is not a norm. It is listed because ONNX Runtime's CUDA kernel for GroupNorm takes channels last.",
        ]
        yield Page(node.proto.op_type, content(map(paragraph, sentences)), (node,))

    def form_pages(self, form: Form) -> Iterator[Page]:
        layout = _LAST if self.finding.anchor.op == "Conv" else _FIRST
        sentence = f"The form '{form.name}' writes {form.summary}. It takes the same sums, with the {layout}."
        parts = [paragraph(sentence), paragraph("Where two opposite Transposes meet, both are dropped.")]
        yield self.form_page(form, form.name, parts)
