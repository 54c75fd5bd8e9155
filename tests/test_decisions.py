"""What a decision means under other settings, for an edited rule, and in a file that was typed by hand."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import NO_AFFINE, layer_norm, model, ops, opsets, residual_blocks, rms_norm
from widget import Browser, text_of

import normviz

pytestmark = pytest.mark.any_stack


def write(**keys):
    entry = {"id": normviz.load(rms_norm()).matches[0].id, "kind": "RMSNormalization", "status": "accepted"}
    Path("d.json").write_text(json.dumps({"format": "normviz-decisions", "version": 2, "decisions": [entry], **keys}))
    return "d.json"


@pytest.mark.parametrize(
    ("target", "limit"), [("Target", "max-opset"), ("TARGET", "maxOpset"), ("target ", "Max Opset")]
)
def test_a_setting_counts_however_it_is_spelt(target, limit):
    browser = Browser(rms_norm(), decisions=write(**{"max_opset": None, target: "portable", limit: 13}))
    assert (browser["header"]["target"], browser["header"]["opset"]) == ("portable", 13)
    assert f"{limit!r} in {Path('d.json').resolve()} was read as" in browser["notice"]["text"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"opset": 13}, 'Did you mean "max_opset"'),
        ({"traget": "portable"}, 'Did you mean "target"'),
        ({"shape": {}}, 'Did you mean "shapes"'),
        ({"target": "standard", "Target": "portable"}, 'gives "target" twice'),
    ],
)
def test_a_key_that_only_resembles_a_setting_is_an_error(keys, words):
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.fold(rms_norm(), "out.onnx", decisions=write(**keys))
    assert not Path("out.onnx").exists()


def test_a_kind_may_be_spelt_as_in_the_list_and_two_decisions_on_one_match_are_an_error():
    (match,) = review = normviz.load(rms_norm())
    rejection = {"id": match.id, "kind": "RMSNorm", "status": "rejected"}
    assert (review.load_decisions(write(decisions=[rejection, rejection])), match.status) == ([], "rejected")
    with pytest.raises(normviz.NormvizError, match="two different decisions"):
        review.load_decisions(write(decisions=[rejection, rejection | {"status": "accepted"}]))


def test_any_other_key_is_named():
    (sentence,) = normviz.load(rms_norm()).load_decisions(write(limit=13))
    assert "'limit'" in sentence


def test_a_pointer_in_place_of_the_decisions_is_named():
    Path("d.json").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(normviz.NormvizError, match="Git LFS pointer"):
        normviz.load(rms_norm()).load_decisions("d.json")


def test_portable_gets_its_opset_back():
    browser = Browser(layer_norm(), target="portable", max_opset=13)
    browser.ask("retarget", target="standard")
    assert browser.row(browser["selected"])["form"] == "native"
    browser.ask("retarget", target="portable")
    assert opsets(browser.inspector.review.model()) == {13}


def test_a_rejection_outlasts_a_target_that_lists_the_match_as_another_kind():
    bare = layer_norm(*NO_AFFINE, opset=13)
    del bare.graph.initializer[2:]
    review = normviz.load(bare)
    (match,) = review
    review.reject(match)
    kinds = {match.kind}
    review.save_decisions("d.json")
    review.target = "portable"
    assert (len(kinds | {match.kind}), match.status) == (2, "rejected")
    assert normviz.load(bare, "portable").load_decisions("d.json") == []


def test_decisions_of_another_target_are_said_to_be_so():
    path = normviz.fold(normviz.example("vae"), "out.onnx", "ort-cuda").save_decisions("d.json")
    sentences = normviz.load(normviz.example("vae")).load_decisions(path)
    assert sentences == ["Some decisions are on Conv nodes, which are matches only under the target 'ort-cuda'."]


NEGATIONS = model("(float[N] x) => (float[N] y)", "a = Neg(x) y = Neg(a)")


def scaling(factor):
    def after(graph, x):
        return graph.layer(op="Mul", inputs=[x, np.array(factor, np.float32)], outputs=["product"])[0]

    return after


@pytest.mark.parametrize(
    ("first", "same", "edited"),
    [("y = Mul(x, -1)", "y=Mul( x,-1 )  # minus", "y = Mul(x, -2)"), (scaling(-1), scaling(-1), scaling(-2))],
    ids=["text", "function"],
)
def test_an_edited_rule_does_not_inherit_acceptances(first, same, edited):
    def loaded(after):
        return normviz.load(NEGATIONS, rules=[normviz.Rule("minus", "y = Neg(x)", after)])

    review = loaded(first)
    review.accept(review.matches[0])
    review.reject(review.matches[1])
    review.save_decisions("d.json")
    review = loaded(edited)
    assert "The rule 'minus' has been edited" in review.load_decisions("d.json")[0]
    assert ([match.status for match in review], ops(review.model())) == (["open", "rejected"], ["Neg", "Neg"])
    review.save_decisions("d.json")
    review = loaded(same)
    assert (review.load_decisions("d.json"), ops(review.model())) == ([], ["Mul", "Neg"])


def test_an_acceptance_that_was_stored_without_a_digest_applies_and_gets_one():
    entry = {"id": "a:minus", "kind": "minus", "status": "accepted"}
    review = normviz.load(NEGATIONS, rules=[normviz.Rule("minus", "y = Neg(x)", "y = Mul(x, -1)")])
    assert (review.load_decisions(write(decisions=[entry])), ops(review.model())) == ([], ["Mul", "Neg"])
    assert "digest" in json.loads(review.save_decisions("d.json").read_text())["decisions"][0]


@pytest.mark.slow
def test_the_acceptance_of_a_function_holds_in_another_process_until_a_number_that_it_uses_changes():
    onnx.save(NEGATIONS, "m.onnx")
    rules = """import numpy as np, normviz
FACTOR = {}
def after(graph, x):
    return graph.layer(op="Mul", inputs=[x, np.array(FACTOR, np.float32)], outputs=["product"])[0]
rule = normviz.Rule("minus", "y = Neg(x)", after)
"""
    Path("rules.py").write_text(rules.format(-1))
    script = """import normviz, rules
review = normviz.load("m.onnx", rules=[rules.rule])
review.accept(*review)
review.save_decisions("d.json")"""
    subprocess.run([sys.executable, "-c", script], check=True)
    fold = [
        sys.executable,
        "-m",
        "normviz",
        "fold",
        "m.onnx",
        "-o",
        "o.onnx",
        "--rules",
        "rules.py",
        "--decisions",
        "d.json",
    ]
    subprocess.run(fold, check=True)
    assert ops(onnx.load("o.onnx")) == ["Mul", "Mul"]
    Path("rules.py").write_text(rules.format(-20))
    assert "has been edited" in subprocess.run(fold, capture_output=True, text=True, check=False).stderr


def test_accept_shown_leaves_the_match_whose_chain_is_picked():
    browser = Browser(residual_blocks(3))
    browser.pick(None)
    browser.accept_shown()
    assert (browser["statuses"], "you have picked “keep”" in browser["notice"]["text"]) == ("oaa", True)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda browser: browser.set_inputs(seed="1"), "the inputs have changed"),
        (lambda browser: browser.set_inputs(shapes="x=2,8,8"), "the settings have changed"),
        (lambda browser: browser.ask("set_providers", chosen=["CUDA"], python=""), "the providers have changed"),
        (lambda browser: browser.ask("retarget", target="ort-cpu"), "the settings have changed"),
        (lambda browser: browser.ask("open", example="bert"), "another model was opened"),
        (lambda browser: browser.set_inputs(), None),
    ],
)
def test_recommend_is_cancelled_only_by_a_change_and_never_without_a_word(act, cause):
    browser = Browser(layer_norm())
    release = browser.hold_tasks()
    browser.ask("recommend")
    act(browser)
    assert ("recommend" in browser["task"]["pending"]) == (cause is None)
    assert browser["notice"].get("text") == (cause and f"Recommend was cancelled, since {cause}.")
    browser.inspector.close()
    release.set()


def test_results_are_out_of_date_once_the_inputs_are_written_again():
    np.savez("in.npz", x=np.random.default_rng(0).standard_normal((2, 8, 8), np.float32))
    browser = Browser(layer_norm(), inputs="in.npz", providers="cpu")
    browser.ask("decide", status="accepted")
    browser.measure("compare")
    browser.measure()
    assert (browser.ask("results")["compare"]["changed"], bool(browser.ask("figures", part="accuracy"))) == ("", True)
    np.savez("in.npz", x=np.ones((2, 8, 8), np.float32))
    assert "an earlier version of in.npz" in text_of(browser.inspector.review.report("report.html").read_text())
    assert (browser.ask("results")["compare"]["changed"], browser.ask("figures", part="accuracy")) == ("the inputs", "")
    assert browser["scores"] == {}
