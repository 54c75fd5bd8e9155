"""Actions for the Model view: the map with its colours, the facts beside it, and its search."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from markupsafe import Markup

from normviz.align import Changes
from normviz.graph.outline.part import Part
from normviz.measure.comparing.mixes import precision_of_mixes
from normviz.measure.timing.profile import Profile
from normviz.providers.catalogue import label
from normviz.render import overview
from normviz.render.markup import tag
from normviz.render.numbers import counted, duration, shape_text
from normviz.render.pictures import shading
from normviz.render.pictures.map_cards import MapCards, Mark
from normviz.render.pictures.model_map import model_map
from normviz.render.pictures.shading import Shading
from normviz.review.results import model_key
from normviz.ui.actions.request import Request
from normviz.ui.map_data import MapData, map_data_of
from normviz.ui.nodes import nodes_of

Colour = Literal["status", "time", "error", "providers", "float16", "size"]


class _Colouring(NamedTuple):
    """How the map is shaded, with a caption that explains the shading or says why there is none."""

    shading: Shading | None
    about: str
    needs: Literal["profile", "compare", "check", "audit", "rank", ""] = ""
    """The measurement that must be made before the map can be shaded, if any."""


def do_map(request: Request, toggled: list[str], colour: Colour, width: float) -> dict[str, Any]:
    """The SVG map of the model in this colouring, with its legend.

    `toggled` has the keys of the modules that the user has opened or closed, against how they were at first.
    """
    colouring = _COLOURINGS[colour](request)
    cards = _cards(request, colouring.shading)
    picture = model_map(cards, set(toggled) ^ set(map(cards.key, cards.outline.trunk)), width)
    return {
        "svg": str(picture.svg(f"Map of {request.snapshot.source.name}")),
        "legend": str(colouring.shading.legend()) if colouring.shading else "",
        "about": colouring.about,
        "needs": colouring.needs,
        "isQuick": request.document.is_small,
    }


def do_facts(request: Request) -> str:
    def link(sort: str) -> Markup:
        return tag("button", sort, type="button", class_="nv-link", data_find=sort, title="List them")

    return str(overview.html(_map_data(request).overview, list(_of_norms(request)), list(_of_float16(request)), link))


def do_find(request: Request, text: str) -> list[dict[str, Any]]:
    """Search the map for modules, and then for nodes and tensors, or for the norms that have the text as their label.

    Each hit says which modules to open, and which card to mark.
    """
    map_data, cards, nodes = _map_data(request), _cards(request, None), nodes_of(request.snapshot.rewriter.main)

    def hit(part: Part, op: str, name: str, details: str) -> dict[str, Any]:
        toggled = {cards.key(each): each not in map_data.outline.trunk for each in map_data.outline.ancestors(part)}
        return {"op": op, "name": name, "card": cards.key(part), "toggled": toggled, "key": details}

    modules = [hit(part, "Module", part.path, "") for part in map_data.modules_like(text)]
    found = [(node, node.name) for node in map_data.norms_called(text)] or nodes.search(text)
    return modules + [
        hit(map_data.outline.part_of(node), node.proto.op_type, name, nodes.key_of([node])) for node, name in found
    ]


def _map_data(request: Request) -> MapData:
    return map_data_of(request.snapshot.plan)


def _cards(request: Request, colours: Shading | None) -> MapCards:
    snapshot = request.snapshot
    marks = {key: Mark(snapshot.plan.by_id[key].kind, status) for key, status in snapshot.statuses.items()}
    return MapCards(_map_data(request).outline, marks, colours, nodes_of(snapshot.rewriter.main).key_of)


def _by_status(request: Request) -> _Colouring:
    if not (statuses := request.snapshot.statuses):
        return _Colouring(None, "There is no match to decide on.")
    return _Colouring(shading.ByStatus(statuses), "A click on a match leads to it.")


def _by_time(request: Request) -> _Colouring:
    if (found := _profile(request)) is None:
        return _Colouring(None, "Each node's share of the time is not measured yet.", "profile")
    largest = max(found.input_shapes.items(), key=lambda each: math.prod(each[1]), default=None)
    size = f" for {largest[0]} of {shape_text(largest[1])}" if largest else ""
    about = f"of {duration(found.total)} on {label(found.provider)}{size}; as exported, with optimizations off"
    unowned = 1 - sum(found.seconds.values()) / (found.total or 1)
    about += f"; {unowned:.0%} in kernels that belong to no node" if unowned >= 0.01 else ""
    about += "; plain ops stood in for those that it lacks" if found.has_stand_ins else ""
    return _Colouring(shading.by_time(found.seconds, found.total), about)


def _by_error(request: Request) -> _Colouring:
    document, snapshot = request.document, request.snapshot
    if snapshot.plan.changes:
        return _by_own_error(request, snapshot.plan.changes)
    if not snapshot.accepted:
        return _Colouring(None, "This shows how far the model has drifted after each accepted fold, and there is none.")
    stored = document.review.results.models.find(model_key(snapshot), document.conditions)
    if stored is None or not document.ran_here(stored, snapshot):
        return _Colouring(None, "The drift after each of these folds is not measured yet.", "compare")
    run = stored.result.completed[-1]
    if not run.drift:
        return _Colouring(None, "The drift could not be measured. Results says why.")
    errors = {snapshot.plan.by_id[each.name].finding.end: each.error for each in run.drift}
    about = f"Drift from the original after each accepted fold, on {label(run.provider)}"
    return _Colouring(shading.by_error(errors, stored.result.tolerance), about)


def _by_own_error(request: Request, changes: Changes) -> _Colouring:
    if (ranking := request.document.ranking_of(request.snapshot)) is None:
        return _Colouring(None, "The harm of each change is not measured yet.", "rank")
    errors = {swap.node: error for place, error in ranking.own_errors.items() for swap in changes.regions[place].swaps}
    tolerance = request.document.options.tolerance_for(precision_of_mixes(changes))
    return _Colouring(shading.by_error(errors, tolerance), "Error of the outputs with each change taken alone")


def _by_gap(request: Request) -> _Colouring:
    if (found := request.document.check_of(request.snapshot)) is None:
        return _Colouring(None, "The gap between the providers is not measured yet.", "check")
    gaps = (
        {**found.gaps, **dict.fromkeys(found.origin.part.expected, found.origin.own_error)}
        if found.origin
        else found.gaps
    )
    if not gaps:
        return _Colouring(None, "Only the CPU has run. Add a provider under “Run on” to see its gap from the CPU.")
    producers = request.snapshot.rewriter.main.producers  # An accepted form keeps the name of its result alone.
    errors = {producers[name]: error for name, error in gaps.items() if name in producers}
    about = f"Gap from the CPU after each node: {found.gaps_on}" if found.gaps else "The error of the check's origin"
    return _Colouring(shading.by_error(errors, found.tolerance), about)


def _by_headroom(request: Request) -> _Colouring:
    if (audit := request.document.audit_of(request.snapshot)) is None:
        return _Colouring(None, "The headroom in float16 is not measured yet.", "audit")
    # Bodies may use one name for several tensors, and an accepted form keeps the name of its result alone.
    peaks = {(each.node, each.name): each.peak for each in audit.tensors}
    by_name = {each.name: each.peak for each in audit.tensors}
    figures = {
        node: max(own)
        for node in request.snapshot.rewriter.main.walk()
        if (own := [peaks.get((node.name, name), by_name[name]) for name in node.outputs if name in by_name])
    }
    return _Colouring(shading.by_headroom(figures), "Least headroom below 65,504, with the accepted folds")


def _by_size(request: Request) -> _Colouring:
    return _Colouring(shading.by_size(_map_data(request).weight_bytes), "of the weights")


_COLOURINGS = {
    "status": _by_status,
    "time": _by_time,
    "error": _by_error,
    "providers": _by_gap,
    "float16": _by_headroom,
    "size": _by_size,
}


def _profile(request: Request) -> Profile | None:
    return request.document.profile_of(request.snapshot)


def _of_norms(request: Request) -> Iterator[overview.Row]:
    if (found := _profile(request)) and (norms := _map_data(request).overview.norms):
        names = {name for norm in norms for name in norm.nodes}
        share = sum(seconds for node, seconds in found.seconds.items() if node.name in names) / (found.total or 1)
        yield f"Share of the time, {label(found.provider)}", shading.percent(share)


def _of_float16(request: Request) -> Iterator[overview.Row]:
    if (audit := request.document.audit_of(request.snapshot)) is None:
        yield "Not audited", ""
        return
    if audit.passed:
        verdict = tag("span", "✓ Passes", data_tone="good")
    else:
        verdict = tag(
            "span", f"✕ {counted(len(audit.breaks), 'finding')}" if audit.breaks else "✕ Does not pass", data_tone="bad"
        )
    yield verdict, request.document.conditions.inputs
    if audit.tensors:
        yield "Least headroom", shading.headroom_text(max(each.peak for each in audit.tensors))
