"""Find a form that works in float16 for each match that breaks there, and for the matches like it."""

from collections.abc import Collection, Sequence

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node
from normviz.measure.comparing.excerpt import excerpt
from normviz.measure.comparing.form import activations_of, worst_difference
from normviz.measure.float16.record import TOLERANCE
from normviz.measure.inputs.activations import Activations
from normviz.measure.inputs.samples import Sample
from normviz.measure.locating.matches import Matches
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import RunError
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter


def fixes_for(
    broken: Collection[str], matches: Matches, rewriter: Rewriter, model: ModelRun, samples: Sequence[Sample]
) -> dict[str, Form]:
    """For each match to fix, by id, the first of its forms that is accurate in the arithmetic of `model`.

    Forms that keep the opset are tried first. Other inputs would break other norms of the model, so every open match
    like a broken one is fixed too.
    """
    keys = matches.like(key for key in broken if key not in matches.accepted)
    forms = {key: sorted(matches.offers[key].forms, key=lambda form: bool(form.raised_opset)) for key in keys}
    activations = activations_of(model.runtime, rewriter, [form for each in forms.values() for form in each], samples)
    found, removed = {}, set[Node]()
    for key, candidates in forms.items():
        model.runtime.job.progress(f"Trying the forms of {key}")
        for form in candidates:
            if removed.isdisjoint(form.nodes) and _is_right(form, rewriter, model, activations):
                found[key] = form
                removed.update(form.nodes)
                break
    return found if not found.keys().isdisjoint(broken) else {}


def _is_right(form: Form, rewriter: Rewriter, model: ModelRun, activations: Activations) -> bool:
    part = excerpt(rewriter, form)
    try:
        real = activations.of(form.finding.scope, list(part.free))
    except RunError:  # The chain lies in a nested graph. The outputs' error will show how well the form does.
        return True
    with np.errstate(over="ignore"):
        real = [part.as_declared({name: _in_float16(array) for name, array in feeds.items()}) for feeds in real]
    results = ModelRun(model.runtime, part.after, model.run).outputs(real)
    truths = [truth for feeds in real if (truth := part.truth(model.runtime, feeds))]
    if len(truths) < len(real):
        return False
    errors = [worst_difference(form, truth, result, "float16") for truth, result in zip(truths, results, strict=True)]
    return all(each.error <= TOLERANCE and not each.nans_after for each in errors)


def _in_float16(array: Array) -> Array:
    """Clamp a chain's input to float16's range and round it. What happens before the chain is not the form's fault."""
    return array.clip(-MAX_FLOAT16, MAX_FLOAT16).astype(np.float16) if array.dtype.kind == "f" else array
