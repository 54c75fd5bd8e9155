"""What holds for the changes that real tools make to any model. NORMVIZ_CORPUS names a folder of further models."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from edits import copied, renamed
from graphs import DATA, session
from other_tools import TOOLS

import normviz
from normviz.files.source import open_model
from normviz.graph.loaded import LoadedModel
from normviz.measure.inputs.samples import Sampler
from normviz.measure.options import Options
from normviz.measure.running.runtime import RunError

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

OWN = [
    *map(normviz.example, ("bert", "llama", "resnet", "vae", "t5-like")),
    *(DATA / f"groupnorm_{name}.onnx" for name in ("functions_ts17", "in_if_ts17", "in_loop_ts17", "nhwc_flax21")),
]
MODELS = sorted(Path(os.environ["NORMVIZ_CORPUS"]).resolve().glob("*.onnx")) if "NORMVIZ_CORPUS" in os.environ else OWN


def gap(wanted, actual):
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(wanted, actual, strict=True)]
    assert all(a.shape == b.shape for a, b in pairs)
    return max(float(abs(a - b).max(initial=0) / (abs(a).max(initial=0) or 1)) for a, b in pairs)


def inputs_for(path, model):
    running = session(model)

    def run(feeds):
        try:
            return {"": running.run(None, dict(feeds))[0]}
        except Exception as error:
            raise RunError(str(error)) from None

    ((sample, _),) = Sampler(LoadedModel(open_model(path)).main, Options(), run).trials(run)
    return {name: np.array(array) for name, array in sample.feeds.items()}


def made_by(tool, path):
    """The model, the tool's version of it, and inputs that both take. A pair that does not run proves nothing."""
    try:
        first = onnx.load(path)
        feeds = inputs_for(path, first)
        tool(path, "second.onnx", [feeds])
        second = onnx.load("second.onnx")
        session(second).run(None, feeds)
    except Exception as error:
        if path in OWN and tool.__name__ == "optimize":
            raise
        pytest.skip(f"the runtime or the tool does not take this model: {str(error)[:80]}")
    return first, second, feeds


def with_a_fault(second, feeds, least, rng):
    """A copy in which one weight is spoilt enough to move the outputs by `least`, and the results of its readers."""
    wanted, graph = session(second).run(None, feeds), second.graph
    nodes = [node for node in graph.node if node.op_type != "Identity"]
    readers = {name: [node for node in graph.node if name in node.input] for node in nodes for name in node.input}
    weights = [k for k, each in enumerate(graph.initializer) if np.prod(each.dims) >= 8 and each.data_type in (1, 2, 3)]
    for k in rng.permutation(weights)[:8]:
        spoilt = copied(second)
        tensor = spoilt.graph.initializer[k]
        values = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(np.flip(values) if values.dtype.kind != "f" else 1 - 3 * values, tensor.name)
        )
        if len(readers.get(tensor.name, ())) == 1 and least < gap(wanted, session(spoilt).run(None, feeds)) < np.inf:
            return spoilt, readers[tensor.name][0].output[0]
    return None, None


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_regions_of_a_real_tool_can_be_taken_in_any_choice(path, tool):
    first, second, feeds = made_by(tool, path)
    rng, review = np.random.default_rng(0), normviz.load(first, changes=second, families=[])
    takeable = [match for match in review if match.foldable]
    assert {match.code for match in review} <= {None, "no-effect"}
    assert review.model() == first

    review.accept(*takeable)
    assert gap(session(second).run(None, feeds), session(review.model()).run(None, feeds)) < 1e-5

    wanted = session(first).run(None, feeds)
    whole = gap(wanted, session(second).run(None, feeds))
    has_float16 = any(each.data_type == onnx.TensorProto.FLOAT16 for each in first.graph.initializer)
    for share in (0.2, 0.5, 0.8):
        review.reopen(*takeable)
        review.accept(*(match for match in takeable if rng.random() < share))
        assert gap(wanted, session(review.model()).run(None, feeds)) <= max(5 * whole, 2e-3 if has_float16 else 1e-4)
        session(review.model(), optimize=True)

    named, unnamed = (normviz.diff(first, each).regions for each in (second, renamed(second, rng)))
    assert [each.before for each in unnamed] == [each.before for each in named]

    spoilt, result = with_a_fault(second, feeds, max(10 * whole, 1e-2), rng)
    if spoilt:
        found = normviz.diff(first, spoilt)
        found.measure(inputs=feeds)
        assert found.origin == found.ranked[0]
        swaps = found.changes.regions[found.origin.number - 1].swaps
        assert result in {node.output for swap in swaps for node in swap.after}
