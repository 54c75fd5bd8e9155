"""Each rule of the user's is a family of its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from normviz.families.rules.digest import digest_of
from normviz.families.rules.form import ByRule
from normviz.families.rules.lesson import RuleLesson
from normviz.families.rules.rule import Rule
from normviz.families.rules.search import recognize_rule
from normviz.rewrite.family import Family


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleFamily(Family):
    rule: Rule

    @property
    def id_suffix(self) -> str:
        return f":{self.rule.name}"


def family_of(rule: Rule) -> RuleFamily:
    return RuleFamily(
        name="rules",
        kinds=(rule.name,),
        find=partial(recognize_rule, rule),
        forms=(ByRule,),
        lesson=RuleLesson,
        digest=digest_of(rule),
        rule=rule,
    )


def rules_among(families: Iterable[Family]) -> list[Rule]:
    return [family.rule for family in families if isinstance(family, RuleFamily)]
