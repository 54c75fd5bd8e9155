"""The names and flags of the reference page, on which programs rely, and the ids that decisions files hold."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from graphs import DATA, group_norm, layer_norm, ops, weight

import normviz
from normviz.cli import main

VAE, CHAIN = normviz.example("vae"), normviz.example("groupnorm")
FIRST, LAST = "decoder/mid_block/resnets.0/norm1", "decoder/conv_norm_out"
EXAMPLES = ["vae", "unet", "bert", "llama", "groupnorm", "groupnorm-keras", "gamma-on-width", "clip-rank", "lrn-even"]
LATENT = {"latent": [1, 4, None, None]}
X = {"x": weight(1, 16, 4, 4)}
MEASURING = {"python": sys.executable, "tolerance": 1e-3, "timeout": 600}
MEASURING_FLAGS = [
    *("--provider", "cpu", "--python", sys.executable, "--inputs", "x.npz"),
    *("--tolerance", "1e-3", "--seed", "1", "--timeout", "600"),
]
SETTING_FLAGS = ["--target", "ort-cpu", "--max-opset", "20", "--shape", "x=1,16,H,W"]


def sources():
    per_channel = {"shape": "N, 8, 6", "gamma": 2.0, "beta": 1.0, "opset": 11}
    native_beside_chain = group_norm(
        ("y = Add(scaled, beta)", "z = Add(scaled, beta) y = GroupNormalization<num_groups = 2>(z, w, w)"),
        opset=21,
        ir=10,
        w=weight(8),
    )
    for node in native_beside_chain.graph.node:
        node.name = f"/block/{node.name}"
    return {
        **{name: normviz.example(name) for name in EXAMPLES},
        **{path.stem: path for path in sorted(DATA.glob("*.onnx")) if ".reference" not in path.name},
        "layer norm that is an instance norm too": layer_norm(**per_channel),
        "native op beside a chain": native_beside_chain,
    }


@pytest.mark.parametrize("name", sources())
def test_matches_keep_the_ids_and_kinds_that_decisions_files_hold(name):
    stored = json.loads((DATA / "stored-ids.json").read_text(encoding="utf-8"))[name]
    review = normviz.load(sources()[name], "ort-cpu", families="all")
    assert {match.id: match.kind for match in review} == stored
    review.target = "standard"
    assert {match.id: match.kind for match in review if match.finding.is_chain}.items() <= stored.items()


def test_load_takes_every_source_and_setting():
    model = onnx.load(VAE)
    for source in (VAE, str(VAE), VAE.read_bytes(), model, gs.import_onnx(model)):
        assert isinstance(normviz.load(source), normviz.Review)
    by_position = normviz.load(VAE, "ort-cpu", 20, LATENT)
    by_name = normviz.load(source=VAE, target="ort-cpu", max_opset=20, shapes=LATENT)
    assert by_position.code() == by_name.code()
    assert normviz.example() == normviz.example(name="vae")


def test_fold_and_its_errors():
    review = normviz.fold(VAE, "a.onnx", "standard", 21, LATENT, decisions=DATA / "decisions-v1.json")
    assert (review.target, ops(onnx.load("a.onnx")).count("GroupNormalization")) == ("standard", 1)
    settings = {"target": None, "max_opset": None, "shapes": None, "verify": True, "inputs": X}
    normviz.fold(source=CHAIN, output="b.onnx", tolerance=1e-3, **settings)
    assert ops(onnx.load("b.onnx")) == ["GroupNormalization"]
    with pytest.raises(normviz.OutputsDifferError):
        normviz.fold(CHAIN, "c.onnx", tolerance=1e-12, **settings)
    assert issubclass(normviz.OutputsDifferError, normviz.NormvizError)


def test_inspect():
    options = {"decisions": "mine.json", "inputs": None, "providers": "cpu", "python": None, "tolerance": 1e-3}
    inspector = normviz.inspect(VAE, "ort-cpu", 20, LATENT, **options)
    assert (inspector.selected, inspector.review.target) == (FIRST, "ort-cpu")
    inspector.selected = LAST
    inspector.review.accept(inspector.selected)
    assert normviz.inspect(source=inspector.review).review is inspector.review
    again = normviz.inspect(source=VAE, target=None, max_opset=None, shapes=None, **options)
    assert again.review[LAST].status == "accepted"
    assert normviz.inspect().selected == ""


def test_review():
    review = normviz.load(VAE)
    first = review.matches[0]
    assert list(review) == review.matches
    assert review[FIRST] is first
    review.accept(first, LAST)
    review.reject(LAST)
    review.target = "ort-cpu"
    assert [first.status, review[LAST].status] == ["accepted", "rejected"]
    assert review.save(path="out.onnx") == Path("out.onnx").absolute()
    assert onnx.load("out.onnx") == review.model()
    assert "BatchNormalization" in ops(review.model())
    assert f"review.reject(\n    {LAST!r},\n)" in review.code()
    assert FIRST in review.report(path="report.html").read_text(encoding="utf-8")

    review.save_decisions(path="mine.json")
    review.reopen(FIRST, LAST)
    review.accept_all()
    assert {match.status for match in review} == {"accepted"}
    assert review.undo() is True
    assert review.load_decisions(path="mine.json") == []
    assert Counter(match.status for match in review) == {"accepted": 1, "rejected": 1, "open": 12}


def test_recommend():
    review, messages = normviz.load(CHAIN), []
    chosen = review.recommend(provider="cpu", progress=messages.append, **MEASURING)
    assert chosen == [match for match in review if match.status == "accepted"]
    assert messages


def test_match():
    (match,), (refused,) = normviz.load(CHAIN), normviz.load(normviz.example("lrn-even"))
    assert isinstance(match, normviz.Match)
    assert (match.kind, match.summary) == ("GroupNormalization", "GroupNorm · 4 groups")
    assert (match.foldable, match.exact, match.status) == (True, True, "open")
    assert (match.reason, match.code, match.fault) == (None, None, None)
    assert match.caveats[-1] == "With this fold the model is converted from opset 17 to 21."
    assert match.svg().startswith("<svg")
    assert {(entry.op, entry.source[:8]) for entry in match.support} == {("GroupNormalization", "https://")}
    assert "10.9" in next(entry.needs for entry in match.support if entry.runtime == "TensorRT")
    assert (refused.foldable, refused.exact, refused.status, refused.code) == (False, False, "refused", "window")
    assert refused.fault in refused.nodes
    assert refused.fault in refused.reason
    fields = ["id", "kind", "summary", "nodes", "foldable", "exact", "status", "reason", "code", "fault", "caveats"]
    for each in (match, refused):
        stored = json.loads(json.dumps(each.to_dict()))
        assert [stored[name] for name in fields] == [getattr(each, name) for name in fields]
        assert stored["support"][0].keys() == {"op", "runtime", "needs", "source"}


def test_comparison():
    review, messages = normviz.load(CHAIN), []
    review.accept_all()
    review.save("folded.onnx")
    options = {"inputs": X, "providers": ["cpu"], "seed": 1, "speed": True, "progress": messages.append, **MEASURING}
    whole, one = review.compare(**options), review.compare(match=review.matches[0], **options)
    files = normviz.compare(before=CHAIN, after="folded.onnx", **options)
    for comparison in (whole, one, files):
        assert isinstance(comparison, normviz.Comparison)
        assert (comparison.passed, comparison.tolerance, comparison.precision) == (True, 1e-3, "float32")
        assert (list(comparison.inputs), type(comparison.notes)) == (["x"], tuple)
        (output,), (run,), timing = comparison.outputs, comparison.runs, comparison.timing
        assert 0 < output.relative_error == output.max_abs_error / output.peak <= comparison.difference
        assert output.mean <= output.max_abs_error
        assert (output.name, len(output.index), output.nans_before, output.nans_after) == ("y", 4, 0, 0)
        assert timing.low <= timing.ratio <= timing.high
        assert min(timing.before, timing.after) > 0
        assert timing.verdict.endswith(("slower", "faster", "difference", "too noisy to tell"))
        assert (run.provider, run.unavailable, run.against_cpu) == ("CPUExecutionProvider", None, ())
        assert (run.outputs, run.timing, set(run.kernels)) == ((output,), timing, {"before", "after"})
        stored = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
        assert stored.keys() >= {"passed", "tolerance", "precision", "inputs", "notes", "runs"}
        assert stored["runs"][0]["timing"]["verdict"] == timing.verdict
        for name in ("name", "relative_error", "peak", "max_abs_error", "mean", "nans_before", "nans_after"):
            assert stored["runs"][0]["outputs"][0][name] == getattr(output, name)
        assert stored["runs"][0]["outputs"][0]["index"] == list(output.index)
    assert [fold.name for fold in whole.runs[0].drift] == [review.matches[0].id]
    assert 0 < whole.runs[0].norm_share <= 1
    probe = next(probe for probe in one.runs[0].probes if probe.name == "mean 100")
    assert probe.offset == pytest.approx(100, rel=0.2)
    assert min(probe.difference.relative_error, probe.error_before.relative_error, probe.error_after.relative_error) > 0
    assert one.to_dict()["runs"][0]["probes"][0]["error_after"].keys() >= {"max_abs_error", "index", "peak"}
    assert messages


def test_commands(capsys):
    np.savez("x.npz", **X)
    chain = str(CHAIN)
    normviz.fold(chain, "folded.onnx").save_decisions("mine.json")
    choosing = [*SETTING_FLAGS, "--decisions", "mine.json", "--only", "GroupNorm*"]

    assert main(["scan", chain, *SETTING_FLAGS, "--decisions", "mine.json", "--json"]) == 0
    scanned = json.loads(capsys.readouterr().out)
    assert (scanned["model"], scanned["target"], scanned["matches"][0]["status"]) == (chain, "ort-cpu", "accepted")
    assert main(["compare", chain, "folded.onnx", "--json", *MEASURING_FLAGS]) == 0
    assert json.loads(capsys.readouterr().out)["passed"] is True
    assert main(["compare", chain, "folded.onnx", "--tolerance", "1e-12"]) == 1
    assert main(["fold", chain, "-o", "a.onnx", "--verify", *choosing, *MEASURING_FLAGS]) == 0
    assert "BatchNormalization" in ops(onnx.load("a.onnx"))
    assert main(["fold", chain, "--output", "b.onnx", "--skip", "GroupNormalization"]) == 0
    assert onnx.load("b.onnx") == onnx.load(chain)
    assert main(["report", chain, "-o", "a.html", *choosing, *MEASURING_FLAGS]) == 0
    assert main(["report", chain, "--output", "b.html", "--no-measure", "--skip", "*"]) == 0
    assert "1 rejected" in Path("b.html").read_text(encoding="utf-8")
    assert main(["lab", "absent.onnx", "--no-browser"]) == 2


@pytest.mark.parametrize("words", ["--version", "lab --help", "scan -h", "fold -h", "compare -h", "report -h"])
def test_help(words, capsys):
    with pytest.raises(SystemExit) as stop:
        main(words.split())
    assert stop.value.code == 0
    assert "normviz" in capsys.readouterr().out


def test_a_version_1_decision_on_a_chain_that_fell_back_on_instance_norm():
    decision = {"id": "deviation", "kind": "InstanceNormalization", "status": "accepted"}
    stored = {"format": "normviz-decisions", "version": 1, "max_opset": 11, "decisions": [decision]}
    Path("mine.json").write_text(json.dumps(stored))
    normviz.fold(sources()["layer norm that is an instance norm too"], "out.onnx", decisions="mine.json")
    assert ops(onnx.load("out.onnx")) == ["InstanceNormalization"]
