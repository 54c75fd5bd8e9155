"""The families that `families=` and `--families` choose among."""

from normviz.rewrite.family import Family

FAMILIES: dict[str, Family] = {}
"""Every registered family by its name. The commands and the inspector offer whatever is in here."""


def register(family: Family) -> None:
    FAMILIES[family.name] = family


def default_families() -> list[Family]:
    return [family for family in FAMILIES.values() if family.is_default]


def family_with(kind: str) -> Family | None:
    """The registered family whose findings can have this kind. The name of a user's rule has none."""
    return next((family for family in FAMILIES.values() if kind in family.kinds), None)
