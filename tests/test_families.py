"""Choosing among families, and a toy family that is added from outside the package."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from batch_norms import statistics
from graphs import DATA, QUICK, accepted, assert_same, followed_by, group_norm, model, ops, weight
from toys import SOFTSIGN, Softsign
from widget import Browser, text_of

import normviz
from normviz.cli import main
from normviz.families import register
from normviz.graph.passes import Pass
from normviz.graph.patch import Patch
from normviz.targets.ort_cpu import has_kernel
from normviz.targets.target import Target

NORM, BATCH_NORM = "normed", "y@weights"
CHAIN = "size = Abs(x) divisor = Add(size, one) y = Div(x, divisor)"


@pytest.fixture
def both():
    """A GroupNorm, and then a Conv with a BatchNorm."""
    body = "t = Conv(n, w) y = BatchNormalization(t, gamma2, beta2, mean2, var2)"
    onnx.save(followed_by(group_norm(), body, w=weight(3, 8, 1, 1), **statistics(3, "2")), "both.onnx")
    return "both.onnx"


@pytest.fixture
def softsign():
    register(SOFTSIGN)
    return model("(float[N, 6] x) => (float[N, 6] y)", CHAIN, one=1.0)


def ids(review):
    return [match.id for match in review]


@pytest.mark.parametrize(
    ("families", "expected"),
    [
        (None, [NORM]),
        ("norms", [NORM]),
        ("weights", [BATCH_NORM]),
        ([], []),
        *((each, [NORM, BATCH_NORM]) for each in ("all", ["weights", "norms"], "norms, weights", ("all", "norms"))),
    ],
)
def test_families_choose_what_is_found_and_change_no_id(both, families, expected):
    assert ids(normviz.load(both, families=families)) == expected


@pytest.mark.parametrize(
    ("families", "words"),
    [
        ("Weight", "Did you mean 'weights'"),
        ("bn", "Choose among 'norms', 'weights', 'activations', 'attention', or 'all'"),
        (3, "takes a name"),
        ("rules", "with rules=, or --rules"),
    ],
)
def test_a_wrong_family_is_an_error(both, families, words):
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.load(both, families=families)


def test_scan_and_the_inspector_show_every_family(both, capsys):
    assert main(["scan", both]) == 0
    assert re.search(f"{NORM}.*{BATCH_NORM}.*--families norms,weights", capsys.readouterr().out, re.DOTALL)
    assert [(row["family"], row["label"]) for row in Browser(both)["rows"]] == [("norms", NORM), ("weights", "y")]
    assert ids(normviz.inspect(both, families="norms").review) == [NORM]
    with pytest.raises(normviz.NormvizError, match="families and rules already"):
        normviz.inspect(normviz.load(both), families="all")


def test_fold_says_in_one_line_what_other_families_would_find(both, capsys):
    assert main(["fold", both, "-o", "out.onnx"]) == 0
    line = "--families all would make 1 more fold (weights: 1)."
    assert line in capsys.readouterr().out.splitlines()
    assert "BatchNormalization" in ops(onnx.load("out.onnx"))
    assert main(["report", both, "-o", "out.html", "--no-measure"]) == 0
    assert line in capsys.readouterr().out.splitlines()
    assert main(["fold", both, "-o", "out.onnx", "--families", "norms", "--families", "weights"]) == 0
    assert "--families all" not in capsys.readouterr().out
    assert "BatchNormalization" not in ops(onnx.load("out.onnx"))


@pytest.mark.parametrize("name", [BATCH_NORM, "BatchNorm"])
def test_a_match_of_a_family_that_was_not_chosen_is_explained(both, name, capsys):
    assert main(["fold", both, "-o", "out.onnx", "--only", name]) == 2
    assert "family 'weights', which was not chosen" in capsys.readouterr().err


def test_a_node_that_only_another_family_can_lower_is_explained(both):
    native = accepted(both).model()
    with pytest.raises(normviz.NormvizError, match="The family 'norms' rewrites such nodes"):
        normviz.fold(native, "out.onnx", "portable", 13, families="weights")


def test_a_decisions_file_and_the_code_bring_their_families(both):
    review = normviz.inspect(both, decisions="mine.json").review
    review.accept(BATCH_NORM)
    assert json.loads(Path("mine.json").read_text())["families"] == ["norms", "weights", "activations", "attention"]
    assert [match.status for match in normviz.fold(both, "out.onnx", decisions="mine.json")] == ["open", "accepted"]
    exec(review.code())
    assert Path("both.folded.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_decisions_on_a_family_that_is_not_chosen_are_kept(both):
    accepted(both, families="all").save_decisions("mine.json")
    with pytest.warns(UserWarning, match="the family 'weights', which was not chosen"):
        normviz.fold(both, "out.onnx", families="norms", decisions="mine.json")
    normviz.inspect(both, families="norms", decisions="mine.json").review.reject(NORM)
    assert [match.status for match in normviz.fold(both, "out.onnx", decisions="mine.json")] == ["rejected", "accepted"]


def test_a_file_of_version_2_opens_whole_also_where_its_names_have_since_got_a_meaning(both):
    rule = normviz.Rule("BatchNorm", "y = Conv(x, w)", "y = Conv(x, w)")
    entries = [{"id": "t:BatchNorm", "kind": "BatchNorm", "status": "rejected"}]
    stored = {"format": "normviz-decisions", "version": 2, "files": "a note", "decisions": entries}
    Path("mine.json").write_text(json.dumps(stored))
    review = normviz.inspect(both, rules=[rule], decisions="mine.json").review
    review.accept(NORM)
    assert review["t:BatchNorm"].status == "rejected"
    written = json.loads(Path("mine.json").read_text())
    assert (written["version"], written["files"], written["rules"]) == (3, "a note", ["BatchNorm"])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_file_of_each_version_applies_whole(version):
    stored = json.loads((DATA / f"decisions-v{version}.json").read_text())
    review = normviz.inspect(normviz.example("vae"), stored["target"], stored["max_opset"], stored["shapes"]).review
    assert review.load_decisions(DATA / f"decisions-v{version}.json") == []
    assert [review[each["id"]].status for each in stored["decisions"]] == [
        each["status"] for each in stored["decisions"]
    ]


def test_a_toy_family_shows_in_scan_a_report_and_a_saved_model(softsign, capsys):
    onnx.save(softsign, "model.onnx")
    assert main(["scan", "model.onnx"]) == 0
    assert re.search(r"y@softsign +Softsign +native", capsys.readouterr().out)
    assert main(["report", "model.onnx", "-o", "out.html", "--families", "softsign", "--no-speed"]) == 0
    assert re.search("y@softsign.*Before · 3 nodes.*Same outputs", text_of(Path("out.html").read_text("utf-8")))
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--families", "softsign", "--verify"]) == 0
    assert ops(onnx.load("out.onnx")) == ["Softsign"]
    assert_same(softsign, onnx.load("out.onnx"))


def test_a_toy_family_shows_in_the_widget_and_gets_the_walk_with_numbers(softsign):
    browser = Browser(softsign)
    assert (browser["rows"][0]["family"], browser["rows"][0]["forms"]) == ("softsign", ["native"])
    assert "Softsign" in browser.sides()[1]
    pages = {page["title"]: text_of(page["html"]) for page in browser.ask("lesson")["pages"]}
    assert list(pages) == ["Input", "Abs", "Add", "Div", "As Softsign", "Proof"]
    assert re.search(r"By hand, with the outlined cells: 3 / 4 = 0\.75", pages["Div"])
    assert "✓ The same 8 values" in pages["As Softsign"]
    browser.measure()
    assert browser["scores"]["y@softsign"]["error"] < 1e-6
    browser.ask("decide", status="accepted")
    assert ops(browser.inspector.review.model()) == ["Softsign"]


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_toy_family_is_measured_against_its_reference_or_its_own_nodes(softsign, has_reference, monkeypatch):
    if not has_reference:
        monkeypatch.delattr(Softsign, "reference")
    review = normviz.load(softsign, families="softsign")
    found = review.compare("y@softsign", **QUICK)
    assert found.verdict == "same"
    assert 0 < found.runs[0].probes[0].error_after.relative_error < 1e-6
    monkeypatch.setattr(SOFTSIGN.forms[0], "op", "Tanh")
    assert normviz.load(softsign, families="softsign").compare("y@softsign", **QUICK).verdict == "different"


def test_a_toy_family_refuses_with_a_code_of_its_own(softsign):
    (match,) = normviz.load(model("(float[N, 6] x) => (float[N, 6] y)", CHAIN, one=2.0), families="all")
    assert (match.summary, match.fault) == ("Softsign · not-one", "divisor")
    assert [page.title for page in match.lesson(None).pages()] == ["Why not", "Input", "Abs", "Add", "Div"]


@pytest.mark.parametrize(
    ("nodes", "obstacle", "words"),
    [
        ([], None, "The model cannot be spoilt: nothing would write 'size'"),
        ([onnx.helper.make_node("Cast", ["x"], ["size"], to=7)], None, "The model cannot be spoilt: .*Add"),
        (None, "it is in the way", "Abs 'size' cannot be .*: it is in the way"),
    ],
)
def test_any_pass_is_held_to_the_postconditions(softsign, nodes, obstacle, words, monkeypatch):
    class Spoiling(Pass):
        action = "spoilt"

        def apply(self, loaded, edit):
            return replace(edit, patches={loaded.main.nodes[0]: Patch(nodes)}) if nodes is not None else edit

        def obstacles(self, loaded):
            return {loaded.main.nodes[0]: obstacle} if obstacle else {}

    monkeypatch.setattr(Target, "passes", lambda *_: (Spoiling(),))
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.load(softsign).save("out.onnx")
    assert not Path("out.onnx").exists()


def test_the_walk_of_a_rule_leaves_out_the_nodes_between_two_of_its_inputs():
    residual = model("(float[N, 6] x) => (float[N, 6] y)", "t = Tanh(x) s = Add(x, t) y = Relu(s)")
    rule = normviz.Rule("sum", "s = Add(a, b) y = Relu(s)", "s = Sum(a, b) y = Relu(s)")
    (match,) = normviz.load(residual, rules=[rule])
    titles = [page.title for page in match.lesson(match.form).pages()]
    assert titles == ["Pattern", "Input", "Add", "Relu", "Replacement"]


def test_the_picture_shows_the_inner_nodes_that_stay_for_another_reader(softsign):
    shared = model("(float[N, 6] x) => (float[N, 6] y, float[N, 6] z)", f"{CHAIN} z = Neg(divisor)", one=1.0)
    (match,) = normviz.load(shared, families="softsign")
    assert re.search("Before · 1 node, beside 2 shared .*Abs .*Add .*Div .*After", text_of(match.svg()))


def test_a_form_whose_op_has_no_kernel_in_that_type_is_refused(softsign):
    wide = model("(double[N, 6] x) => (double[N, 6] y)", CHAIN, one=np.float64(1))
    (match,) = normviz.load(wide, families="softsign")
    assert match.reason == "ONNX Runtime runs this chain on the CPU, but no Softsign in float64."


@pytest.mark.parametrize("opset", [17, 18, 22])
def test_no_op_on_one_float64_tensor_is_taken_to_run_unless_it_does(opset):
    tried, wrong = 0, []
    for op in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}):
        with suppress(onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            single = model("(double[1, 2, 2, 2] x) => (double[A, B, C, D] y)", f"y = {op}(x)", opset=opset, ir=10)
            onnx.checker.check_model(single, full_check=True)
            tried += 1
            if has_kernel(normviz.load(single).snapshot().rewriter.main.nodes[0]) and not loads(single):
                wrong.append(op)
    assert tried > 50
    assert set(wrong) <= {"LpNormalization"}  # From opset 22 it needs ONNX Runtime 1.25, as `Match.support` says.


def loads(proto):
    with suppress(Exception):
        return bool(ort.InferenceSession(proto.SerializeToString()))
    return False


def test_the_key_family_in_a_decisions_file_is_an_error(both):
    Path("mine.json").write_text(
        normviz.load(both).save_decisions("mine.json").read_text().replace("families", "family")
    )
    with pytest.raises(normviz.NormvizError, match='Did you mean "families"'):
        normviz.fold(both, "out.onnx", decisions="mine.json")


def test_fold_says_which_other_fold_overlaps_a_chain(both, capsys):
    Path("rules.py").write_text("import normviz\nrule = normviz.Rule('conv', 'y = Conv(x, w)', 'y = Conv(x, w)')")
    assert main(["fold", both, "-o", "out.onnx", "--families", "all", "--rules", "rules.py", "--only", "conv"]) == 0
    assert re.search("Left: 1 chain that another fold overlaps. .*t:conv", capsys.readouterr().out)
