"""Actions that return the pictures, the lesson and the nodes of what is in view. None of them changes the review."""

from dataclasses import replace
from typing import Any, Literal

from markupsafe import Markup

from normviz.graph.index import Node
from normviz.render.lesson.stepper import ShownLesson
from normviz.render.markup import tag
from normviz.render.numbers import counted, shape_text
from normviz.render.pictures import before_after, diagram
from normviz.render.pictures.details import details_of, statistics_html
from normviz.render.pictures.picture import Picture
from normviz.render.pictures.region import Region
from normviz.review import lessons
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter, raised_opset
from normviz.ui import netron
from normviz.ui.actions.request import Request, WithBuffers
from normviz.ui.nodes import Nodes, nodes_of

_LONGEST_NAME = 40


def do_picture(request: Request, width: float, height: float, focus: str, radius: int) -> dict[str, Any]:
    """An SVG picture of the match in view, or of the graph around the node with the key `focus`.

    `radius` is how many steps of neighbours it shows.
    """
    key_of, scale = _nodes(request).key_of, 1.0
    if focus or not request.id:
        picture = _walk(request, focus, radius)
    elif radius > 1:
        picture = before_after.among_neighbours(_region(request), radius, key_of)
    else:
        picture, scale = before_after.fitted(_region(request), width, height, key_of)
    return {"svg": str(picture.svg(request.id or "graph")) if picture else "", "scale": scale}


def do_details(request: Request, key: str) -> dict[str, Any]:
    """The HTML details of the nodes with this key.

    `walk` in the result is the key from which the user can go on through the model. It is empty for a form's node.
    """
    document, rewriter, nodes = request.document, request.snapshot.rewriter, _nodes(request)
    new = rewriter.written(request.form).nodes if request.form else []
    first, *others = nodes.named(key, new)

    def of_activation(node: Node, name: str) -> Markup:
        """The statistics of an activation, or a placeholder for a button that asks for them."""
        stored = document.review.results.tensors.find((node.scope.home(name), name), document.conditions.of_one_model)
        if stored is None:
            is_of_model = document.is_ready and node not in new
            return tag("span", data_tensor=name, data_node=nodes.key_of([node])) if is_of_model else Markup()
        shape = "" if stored.result.shape is None else f", ⟨{shape_text(stored.result.shape)}⟩"
        return tag(
            "span",
            tag("strong", statistics_html(stored.result)),
            f" on {stored.conditions}{shape}",
            class_="nv-figures",
        )

    html = details_of([first, *others], rewriter.model.weights, of_activation)
    return {"html": str(html), "walk": "" if first in new else nodes.key_of([first])}


def do_search(request: Request, text: str) -> list[dict[str, str]]:
    """The nodes that a search for this text finds. A hit that lies in a chain has the id of its match."""
    nodes, plan = _nodes(request), request.snapshot.plan
    hits = ((node, name, plan.containing(node)) for node, name in nodes.search(text))
    return [
        {"key": nodes.key_of([node]), "op": node.proto.op_type, "name": name, "match": choices.id if choices else ""}
        for node, name, choices in hits
    ]


def do_lesson(request: Request) -> ShownLesson:
    return lessons.shown(request.match, request.form, _nodes(request).key_of)


def do_offline_lesson(request: Request) -> str:
    return lessons.offline_page(request.match, request.form, request.snapshot.source.name)


def do_settle(request: Request) -> None:
    """Update the static HTML that a saved notebook shows to the view on which the user has stopped."""
    request.controller.on_settle(request.snapshot, request.match if request.id else None, request.form)


def do_netron_viewer(request: Request) -> WithBuffers:
    return WithBuffers(list(netron.FILES), netron.viewer_files())


def do_netron_model(request: Request, side: Literal["before", "after"], drawn: str) -> WithBuffers:
    """The model for Netron to draw, without weights, and the outputs to highlight.

    "before" is the original model, and "after" has the accepted forms and the one in view. The model is not sent again
    if its `version` is the one that is `drawn`.
    """
    snapshot, form = request.snapshot, request.form
    forms = _forms_after(request) if side == "after" else []
    rewriter = snapshot.rewriter
    is_lowered = side == "after" and rewriter.passes and not rewriter.obstacles(forms)
    if rewriter.passes and not is_lowered:
        rewriter = Rewriter(rewriter.loaded, rewriter.families)
    elif side == "before":
        rewriter = snapshot.plan.rewriter
    if form in forms and form:
        outputs = [node.output[0] for node in rewriter.patch(form, raised_opset(forms)).nodes]
    else:
        outputs = [node.output for node in (form and form.nodes) or (request.match.finding.nodes if request.id else ())]
    version = str(hash((rewriter.main, rewriter.passes, rewriter.final, *forms)))
    about = _about_netron(request, forms, is_lowered=bool(is_lowered)) if side == "after" else "The original"
    model = b"" if version == drawn else netron.without_weights(rewriter.skeleton(forms))
    return WithBuffers({"about": about, "outputs": outputs, "version": version}, [model])


def _forms_after(request: Request) -> list[Form]:
    """The forms of the "after" model in Netron: the accepted ones, and the form in view.

    If the original chain is in view, that match's form is left out even if it was accepted.
    """
    if request.form:
        return request.snapshot.accepted_beside(request.form)
    return [form for key, form in request.snapshot.accepted.items() if key != request.id]


def _about_netron(request: Request, forms: list[Form], *, is_lowered: bool) -> str:
    others = len([form for form in forms if form != request.form])
    is_of_a_fold = request.id and request.match.finding.is_local
    parts = [f"This match as {request.picked or 'it is'}"] if is_of_a_fold else []
    parts.append(counted(others, "other accepted fold" if is_of_a_fold else "accepted fold"))
    if (ceiling := request.snapshot.plan.lowered_to) and not is_lowered:
        parts.append(f"the rest not yet lowered to opset {ceiling}")
    return ", ".join([*parts, *(["converted with the accepted remedies"] if request.snapshot.rewriter.final else [])])


def _nodes(request: Request) -> Nodes:
    return nodes_of(request.snapshot.rewriter.main)


def _region(request: Request) -> Region:
    region = request.match.region(request.form)
    return replace(region, fault=region.fault or _broken_node(request, region))


def _broken_node(request: Request, region: Region) -> Node | None:
    """The first node of the region at which an audit has found float16 to break, if any."""
    found = request.document.broken_chains(request.snapshot).get(request.id)
    return next((node for node in region.before if found and node.name == found.node), None)


def _walk(request: Request, focus: str, radius: int) -> Picture | None:
    nodes = _nodes(request)
    start = nodes.named(focus) if focus else diagram.drawn(request.snapshot.rewriter.main.nodes)
    if not start:
        return None
    name = start[0].name if len(start[0].name) <= _LONGEST_NAME else f"…{start[0].name[-_LONGEST_NAME:]}"
    heading = f"Around {start[0].proto.op_type} {name}" if focus else "Its first nodes; search, or walk on from one"
    return before_after.around(heading, start[0], radius + 1, nodes.key_of)
