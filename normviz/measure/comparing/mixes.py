"""Compare a model with a mix of itself and another model."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from normviz.align import Changes, changes_between
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.evidence import FAR, Evidence
from normviz.measure.comparing.files import FileComparison
from normviz.measure.mixing.ranking import precision_after
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running.runtime import RunError, Runtime
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

_ALSO_GENERATED = (
    "The outputs agree on your inputs. But changes that bring no coarser arithmetic must hold on generated inputs too."
)
_ONLY_GIVEN = "The model does not run on generated inputs, so the changes were tried on yours alone."
_precisions_of_mixes = WeakKeyDictionary[Changes, str]()
"""The cache of `precision_of_mixes`, which walks the whole model and which the inspector calls on every update."""


class MixComparison(NamedTuple):
    """The evidence on a mix, and the comparison that it comes from."""

    comparison: FileComparison
    evidence: Evidence


def precision_of_mixes(changes: Changes) -> str:
    """The precision whose tolerance holds for any mix of two models: the coarser of the first's and the changes'."""
    if changes not in _precisions_of_mixes:
        own = precisions(changes.first.main).values()
        _precisions_of_mixes[changes] = coarsest(["float32", *own, precision_after(changes.regions)])
    return _precisions_of_mixes[changes]


def compare_mix(
    runtime: Runtime, subject: str, rewriter: Rewriter, changes: Changes, forms: Mapping[str, Form], options: Options
) -> Evidence:
    """Compare a model with a mix, whose `forms` are given by match id. If they differ, find the most harmful match."""
    comparison, found = check_mix(runtime, subject, rewriter, changes, forms.values(), options)
    found = comparison.with_divergence(found)
    if (divergence := found.divergence) is None or divergence.origin is None:
        return found
    nodes = {node for swap in comparison.changes.regions[divergence.origin].swaps for node in swap.before}
    worst = max(forms, key=lambda key: len(nodes.intersection(forms[key].finding.nodes)))
    return replace(found, divergence=replace(divergence, match=worst))


def check_mix(
    runtime: Runtime, subject: str, rewriter: Rewriter, changes: Changes, forms: Collection[Form], options: Options
) -> MixComparison:
    """Compare a model with what these forms make of it, as two files are compared, since nothing proves the changes.

    A mix is going to be run on more than the inputs that the user gave, so those are not enough. They are also padded
    in each way. Changes that keep the precision are tried on generated inputs too. Quantized ones are not, since they
    may be calibrated for other values.
    """
    mixed = LoadedModel(replace(rewriter.model, proto=rewriter.skeleton(forms)))
    aligned = changes_between(rewriter.loaded, mixed)
    options = replace(options, converted_to=precision_after(changes.regions), drift=False)
    comparison = FileComparison(runtime, aligned, rewriter.chains, options)
    is_given = comparison.pair.is_repadded = comparison.pair.sampler.is_given
    found = comparison.of_outputs(subject)
    if found.passed and is_given and options.converted_to == "exact":
        looser = options.tolerance and FAR * options.tolerance
        generated = replace(options, inputs=None, values={}, tolerance=looser, speed=False)
        try:
            comparison_on_generated = FileComparison(runtime, aligned, rewriter.chains, generated)
            other = comparison_on_generated.of_outputs(subject)
        except RunError:
            return MixComparison(comparison, replace(found, notes=(*found.notes, _ONLY_GIVEN)))
        if other.verdict == "different":
            return MixComparison(comparison_on_generated, replace(other, notes=(*other.notes, _ALSO_GENERATED)))
    return MixComparison(comparison, found)
