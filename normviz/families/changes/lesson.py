"""The lesson and the picture of a region in which another model differs."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType

from normviz.families.changes.finding import INTERFACE, NO_EFFECT, ChangedRegion
from normviz.render.diff import MOST_DRAWN
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, aside, content, paragraph
from normviz.render.pictures.region import Region
from normviz.rewrite.form import Form

_WHY_A_REGION = (
    "A region begins and ends at tensors that mean the same in both models, so it can be taken without any other. Its "
    "own error is how far the outputs move if it is the only one that is taken."
)


class ChangeLesson(Lesson):
    finding: ChangedRegion

    advice = MappingProxyType(
        {
            NO_EFFECT: "Nothing. Taking this change would make no difference.",
            INTERFACE: "Do as the reason says, or use the second model whole.",
        }
    )

    def picture(self, plain: Region) -> Region:
        scope, after = self.finding.end.scope, plain.after and plain.after[-MOST_DRAWN:]
        before = [node for node in plain.before if node.scope is scope][-MOST_DRAWN:] or [self.finding.anchor]
        return replace(plain, before=before, after=after, staying=(), fault=None, heading="In the first model")

    def checks(self) -> Iterator[str]:
        yield "The tensors that enter and leave the region mean the same in both models."
        yield "Nothing proves that the second model's nodes compute the same. Only a measurement can tell."

    def chain_pages(self) -> Iterator[Page]:
        parts = [*map(paragraph, self.finding.details), aside(_WHY_A_REGION)]
        yield Page("What has changed", content(parts), self.finding.nodes)

    def form_pages(self, form: Form) -> Iterator[Page]:
        words = (
            f"The form 'theirs' writes the nodes of {self.finding.changes.second.model.name}: {form.summary}. Where "
            "they need a tensor in another number format, it converts that, unless the next region is taken too."
        )
        others = (aside(each) for each in form.caveats if each not in self.finding.details)
        yield Page("As theirs", content([paragraph(words), *others]), form.nodes, is_form=True)
