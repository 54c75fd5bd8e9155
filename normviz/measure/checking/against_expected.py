"""Compare a model's tensors with saved ones, and work out which of those decide the verdict, and which are reliable."""

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import onnx
from numpy.typing import ArrayLike

from normviz.errors import NormvizError
from normviz.files.messages import copy_of
from normviz.files.source import Model
from normviz.files.weights import Array
from normviz.graph.listing import some_of
from normviz.graph.liveness import needed_for
from normviz.measure.checking.expected import resolve
from normviz.measure.comparing.evidence import Outcome, Output
from normviz.measure.comparing.outputs import Outputs
from normviz.measure.inputs.samples import Trial
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.subject import Subject


class AgainstExpected:
    """The comparison of a model's tensors with those that the user saved from a framework.

    `trials` are the samples with the outputs of `model`, and `recorded` has the user's tensors for each.
    """

    def __init__(
        self,
        model: ModelRun,
        trials: Sequence[Trial],
        recorded: Sequence[Mapping[str, ArrayLike]],
        outputs_of: Callable[[ModelRun, Sequence[Trial]], Outputs],
    ) -> None:
        if len(recorded) != len(trials):
            counts = f"{len(trials)} of inputs and {len(recorded)} of expected tensors"
            raise NormvizError(f"Each set of inputs needs one set of expected tensors. You gave {counts}.")
        model.runtime.job.progress("Comparing with the expected tensors")
        self._main, self._trials, samples = model.main, trials, [sample for sample, _ in trials]
        self.wanted = [resolve(each, model, sample.feeds) for each, sample in zip(recorded, samples, strict=True)]
        self._keys = {name: key for each in self.wanted for name, key in each.keys.items()}
        tapped = replace(model, subject=_with_outputs(model.subject, list(self._keys)))
        self.results = tapped.outputs(sample.feeds for sample in samples)
        outputs = outputs_of(tapped, list(zip(samples, self.results, strict=True)))
        self._in_16_bits = {*precisions(model.main).values()} & {"float16", "bfloat16"}
        """The model's own 16-bit precisions. In such a model even a weight is rounded."""
        self._judged = [each for saved in ("float32", "float16", "bfloat16") for each in self._judge(outputs, saved)]
        read = {name for node in needed_for(model.main, self._keys) for name in node.reads}
        self.deciding = tuple(each for each in self._judged if each.name in model.main.outputs or each.name not in read)
        """The results that decide the verdict: those of outputs, and of tensors that feed no other saved tensor."""

    def trusted(self, number: int, precision: str) -> dict[str, Array]:
        """The saved tensors of sample `number` that can serve as a reference in a search at this precision.

        A tensor that differs although a later one agrees must be another tensor than its name suggests, so it is left
        out. So is one that was saved in a coarser precision, which would mislead the search.
        """
        wanted, agreeing = self.wanted[number], [each.name for each in self._judged if each.outcome == Outcome.SAME]
        before = {name for node in needed_for(self._main, agreeing) for name in node.reads}
        foreign = (before - {*agreeing}) - {each.name for each in self.deciding}
        usable = (name for name, own in wanted.precisions.items() if coarsest([own, precision]) == precision)
        return {name: wanted.arrays[name] for name in usable if name not in foreign}

    def notes(self) -> Iterator[str]:
        if self._unknown:
            yield f"Not compared, since the model has no such tensor or module: {some_of(list(self._unknown))}."
        if self._unchecked:
            yield f"Not compared, since no tensor is expected for them: the outputs {some_of(self._unchecked)}."
        spoilt = [self._keys[each.name] for each in self._judged if each.nans_before > each.nans_after]
        if spoilt:
            yield f"The expected tensors themselves hold NaN, in {some_of(spoilt)}."

    def doubts(self) -> Iterator[str]:
        """Yield the reasons why the check does not pass although the deciding tensors agree, each with advice."""
        for output in self._unchecked:
            array = self._trials[0][1].get(output)
            alike = [key for key, shape in self._unknown.items() if array is not None and shape == array.shape]
            if misspelt := difflib.get_close_matches(output, self._unknown, 1) or alike[-1:]:
                yield f"the model has no tensor or module '{misspelt[0]}'. If that is the output '{output}', rename it"
        if len(self._unchecked) == len(self._main.outputs):
            yield f"no output has an expected tensor, so the last nodes went unchecked. Add {some_of(self._unchecked)}"
        if differing := [self._keys[each.name] for each in self._judged if each.outcome == Outcome.DIFFERENT]:
            yield (
                f"the outputs agree, but not {some_of(differing)}. If the exporter has merged such a layer with the "
                "next, as it does a Conv and a BatchNorm, save the result of that too"
            )

    @property
    def _unknown(self) -> dict[str, tuple[int, ...]]:
        return {key: shape for each in self.wanted for key, shape in each.unknown.items()}

    @property
    def _unchecked(self) -> list[str]:
        return [name for name in self._main.outputs if name not in self._keys]

    def _judge(self, outputs: Outputs, saved: str) -> tuple[Output, ...]:
        """Judge the tensors that were saved in one precision."""
        expected = [
            {name: each.arrays[name] for name, own in each.precisions.items() if own == saved} for each in self.wanted
        ]
        trials = [(sample, arrays) for (sample, _), arrays in zip(self._trials, expected, strict=True)]
        actual = [{name: own[name] for name in arrays} for own, arrays in zip(self.results, expected, strict=True)]
        return outputs.judge(trials, actual, coarsest([saved, *self._in_16_bits]))


def _with_outputs(subject: Subject, names: Sequence[str]) -> Subject:
    """The model with just these tensors as its outputs."""
    proto = copy_of(subject.model.proto)
    proto.graph.ClearField("output")
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return Subject(Model(proto, subject.model.weights, subject.model.path), original=subject)
