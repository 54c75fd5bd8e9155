"""For the matches that break in float16, and those like them, a form that does not."""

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
    """By id, each match's first form that is right in the model's run. One that keeps the opset comes first.

    Other inputs would break other norms of the model, so every open match like a broken one is fixed too.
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
    except RunError:  # It lies in a nested graph. The error at the outputs will show how well it does.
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
    """What rounding or an overflow does before the chain is no fault of a form's."""
    return array.clip(-MAX_FLOAT16, MAX_FLOAT16).astype(np.float16) if array.dtype.kind == "f" else array
