"""The family `float16`: the places at which a model would break in that type, with their remedies as forms.

Its findings come from a measurement and not from the graph, so the family is made from the places that were found, as a
rule's family is made from the rule. `measure/converting/` finds them, and `graph/passes/float16/` applies the remedies.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from normviz.families.float16.finding import Fragile
from normviz.families.float16.lesson import Float16Lesson
from normviz.families.float16.remedies import KeepInFloat32, Rescale
from normviz.graph.loaded import LoadedModel
from normviz.measure.converting.place import Place, Problem
from normviz.measure.converting.remedies import locate
from normviz.rewrite.family import Family


def family_of(places: Sequence[Place]) -> Family:
    kinds = tuple(problem.value for problem in Problem)
    forms = Rescale, KeepInFloat32
    return Family(name="float16", kinds=kinds, find=partial(_find, places), forms=forms, lesson=Float16Lesson)


def _find(places: Sequence[Place], loaded: LoadedModel) -> Iterator[Fragile]:
    """Yield a finding for each place whose nodes the model has. Another export of it may lack some."""
    return map(Fragile.at, filter(None, (locate(place, loaded) for place in places)))


WITHOUT_PLACES = family_of(())
