"""One offer in words and pictures, for every front end."""

from markupsafe import Markup

from normviz.folds.support import Support, support_for
from normviz.plan import Offer, Plan
from normviz.render import diagram
from normviz.render.diagram import KeyOf
from normviz.render.markup import join, table, tag
from normviz.render.numbers import counted
from normviz.render.picture import Picture, picture, side_by_side


def summary(plan: Plan, offer: Offer) -> str:
    """Such as "GroupNorm · 32 groups"."""
    kind = offer.finding.kind.removesuffix("alization")
    if (norm := offer.norm) is None:
        return f"{kind} · {offer.refusal.code if offer.refusal else ''}"
    return f"{kind} · {plan.summary(norm)}{' · approximate' * bool(norm.deviation)}"


def caveats(plan: Plan, offer: Offer) -> tuple[str, ...]:
    if (norm := offer.norm) is None:
        return ()
    raised = (
        f"With this fold the model is converted from opset {norm.end.scope.opset} to {offer.opset}."
        if offer.opset
        else None
    )
    pinned = (
        "It is proved for the sizes in shapes=, which the saved model's inputs then declare." if plan.shapes else None
    )
    return tuple(filter(None, (norm.deviation, *norm.caveats, raised, pinned)))


def support(plan: Plan, offer: Offer) -> tuple[Support, ...]:
    if (norm := offer.norm) is None:
        return support_for([offer.finding.kind.value])
    return support_for(node.op_type for node in plan.replacement(norm, offer.opset).nodes)


def pictures(plan: Plan, offer: Offer, radius: int = 1, key_of: KeyOf = lambda _: None) -> dict[str, Picture]:
    """By heading: the chain, and its replacement if it folds."""
    chain = counted(len(diagram.drawn(offer.finding.nodes)), "node")
    if hidden := diagram.hidden(offer, radius):
        chain += f", {len(hidden)} for sizes not drawn"
    before = picture(diagram.before(offer, radius, key_of))
    if (norm := offer.norm) is None:
        return {f"Refused · {chain}": before}
    count = counted(len(plan.replacement(norm, offer.opset).nodes), "node")
    return {f"Before · {chain}": before, f"After · {count}": picture(diagram.after(plan, offer, norm, radius, key_of))}


def as_svg(plan: Plan, offer: Offer) -> Markup:
    return side_by_side(offer.id, pictures(plan, offer))


def as_html(plan: Plan, offer: Offer) -> Markup:
    remarks = [offer.refusal.reason] if offer.refusal else caveats(plan, offer)
    return join(
        [tag("div", as_svg(plan, offer), class_="nv-figure"), *(tag("p", r, class_="nv-aside") for r in remarks)]
    )


def support_table(plan: Plan, offer: Offer) -> Markup:
    rows = [(entry.runtime, entry.op, entry.needs) for entry in support(plan, offer)]
    return table(("Runtime", "Op", "Needs"), rows) if rows else Markup()
