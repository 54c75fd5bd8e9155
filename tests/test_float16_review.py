"""A conversion to float16 as a review: its matches, its decisions file, the commands and the inspector."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import QUICK, model
from halves import X_TO_Y, converted, magnifying, matrix, places, share_in_float16
from IPython.display import DisplayHandle
from widget import Browser, text_of

import normviz
from normviz.cli import main
from normviz.measure.running.runtime import Runtime

T5 = normviz.example("t5-like")
STREAM = "block.2@float16"


@pytest.fixture
def review():
    review = normviz.load(T5, precision="float16")
    review.recommend()
    return review


@pytest.fixture
def runs(monkeypatch):
    """A list that grows whenever a model is run."""
    made, real = [], Runtime.run
    monkeypatch.setattr(Runtime, "run", lambda *arguments: made.append(1) or real(*arguments))
    return made


def test_recommend_folds_the_norms_and_takes_the_cheapest_remedy_as_one_step(review):
    assert [(match.kind, match.status, match.form.name) for match in review] == [
        *[("RMSNormalization", "accepted", "native")] * 3,
        ("Overflow", "accepted", "rescale"),
        ("RMSNormalization", "accepted", "native"),
    ]
    assert [(form.name, form.trust) for form in review[STREAM].forms] == [
        ("rescale", "proved"),
        ("float32", "measured"),
    ]
    assert all(match.recommendation for match in review)
    assert review.undo()
    assert {match.status for match in review} == {"open"}
    assert review.conversion is None


def test_a_place_is_drawn_with_its_types_and_ranges(review):
    rescaled, kept = (text_of(review[STREAM].svg(form)) for form in ("rescale", "float32"))
    assert "✕ float16 ±1.7e5" in rescaled
    assert "B × 2⁻⁸" in rescaled
    assert "float32 ±1.7e5" in kept
    pages = review[STREAM].lesson(review[STREAM].form).pages()
    assert [page.title for page in pages] == ["The problem", "The factor", "As rescale"]
    assert "The largest difference is 0." in text_of(pages[-1].content)


def test_another_remedy_is_measured_before_it_is_saved_and_outlasts_a_new_search(review):
    review.accept(STREAM, form="float32")
    assert review.conversion is None
    assert share_in_float16(onnx.load(review.save("kept.onnx"))) < 0.8
    assert review.conversion.passed
    review.recommend(tolerance=0.02)
    assert places(review) == [("Overflow", "float32")]


def test_without_its_remedy_the_model_is_not_saved(review):
    review.reject(STREAM)
    with pytest.raises(normviz.OutputsDifferError, match="NaN or infinity"):
        review.save("broken.onnx")
    assert not Path("broken.onnx").exists()
    with pytest.raises(normviz.OutputsDifferError):
        review.model()
    assert review.compare(**QUICK).verdict == "different"


def test_a_model_whose_places_were_never_looked_for_is_not_saved():
    review = normviz.load(T5, precision="float16")
    review.accept_all()
    with pytest.raises(normviz.NormvizError, match=r"Call review\.recommend\(\) first"):
        review.save("unchecked.onnx")


def test_a_comparison_and_an_audit_are_of_the_converted_model(review):
    found = review.compare(**QUICK)
    assert (found.verdict, found.tolerance, found.difference > 1e-4) == ("same", 1e-2, True)
    audit = review.audit()
    assert (audit.passed, audit.is_simulated) == (True, False)
    assert "Within the tolerance in float16" in review.report("report.html").read_text(encoding="utf-8")
    assert json.loads(json.dumps(review.conversion.to_dict(), allow_nan=False))["passed"]


def test_a_remedy_is_not_measured_alone(review):
    with pytest.raises(normviz.NormvizError, match="measure_conversion"):
        review.compare_forms(STREAM)


def test_a_change_of_precision_or_target_loses_no_decision(review):
    review.accept(STREAM, form="float32")
    review.precision = "original"
    assert (STREAM in review, share_in_float16(review.model())) == (False, 0)
    review.target, review.precision = "ort-cpu", "float16"
    assert places(review) == [("Overflow", "float32")]


@pytest.mark.parametrize(
    "change", [lambda review: review.reject("block.0/norm"), lambda review: review.retarget("portable")]
)
@pytest.mark.filterwarnings("ignore:.*does not fold here")
def test_a_norm_that_is_spelt_out_again_calls_for_a_new_search(review, change):
    change(review)
    with pytest.raises(normviz.NormvizError, match=r"would now square .* review\.recommend\(\)"):
        review.save("stale.onnx")
    assert ("Statistics", "float32") in places(normviz.fold(T5, "half.onnx", decisions=review.save_decisions("d.json")))
    review.recommend()
    assert review.save("stale.onnx").exists()


def test_a_provider_that_was_named_and_does_not_start_passes_nothing(review):
    assert not review.measure_conversion(providers=["cpu", "tensorrt"]).passed


@pytest.mark.parametrize(
    ("name", "words"), [("fp16", "Did you mean 'float16'"), ("int8", "Choose among"), (16, "Choose")]
)
def test_an_unknown_precision(name, words):
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.load(T5, precision=name)


def test_a_model_without_float32_has_nothing_to_convert():
    with pytest.raises(normviz.NormvizError, match="nothing to convert"):
        converted(model("(double[4] x) => (double[4] y)", "y = Neg(x)"))


# Decisions files and code


def test_decisions_that_have_passed_are_replayed_without_a_run(review, runs):
    review.save("first.onnx")
    normviz.fold(T5, "again.onnx", decisions=review.save_decisions("mine.json"))
    assert (Path("again.onnx").read_bytes(), runs) == (Path("first.onnx").read_bytes(), [])


def test_they_are_measured_again_on_other_weights(review):
    retrained = onnx.load(T5)
    weight = next(each for each in retrained.graph.initializer if each.name == "block.2.wo.weight")
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1000, weight.name))
    with pytest.raises(normviz.OutputsDifferError):
        normviz.fold(retrained, "stale.onnx", decisions=review.save_decisions("mine.json"))


def test_they_are_measured_again_once_the_file_is_edited(review):
    file = review.save_decisions("mine.json")
    file.write_text(file.read_text(encoding="utf-8").replace('"power": -8', '"power": -1'), encoding="utf-8")
    with pytest.raises(normviz.OutputsDifferError):
        normviz.fold(T5, "edited.onnx", decisions=file)


def test_a_file_that_only_names_the_precision_is_repaired():
    file = normviz.load(T5, precision="float16").save_decisions("mine.json")
    assert ("Overflow", "rescale") in places(normviz.fold(T5, "half.onnx", decisions=file))


def test_a_stored_file_applies_whole():
    review = normviz.fold(T5, "half.onnx", decisions=Path(__file__).with_name("data") / "decisions-v3-float16.json")
    assert (review.precision, places(review)) == ("float16", [("Overflow", "rescale")])


@pytest.mark.parametrize("damage", [[{}], "x", [{"problem": "Nonsense"}], 3])
def test_damaged_places_are_an_error_that_names_them(review, damage):
    file = review.save_decisions("mine.json")
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"float16_places": damage}))
    with pytest.raises(normviz.NormvizError, match=r"float16_places.* are damaged"):
        normviz.fold(T5, "half.onnx", decisions=file)


def test_a_note_on_precision_in_an_older_file_stays_a_note():
    stored = {"format": "normviz-decisions", "version": 2, "precision": "high", "decisions": []}
    Path("old.json").write_text(json.dumps(stored))
    review = normviz.load(T5)
    assert "passed over" in review.load_decisions("old.json")[0]
    assert review.precision == "original"


def test_the_code_repeats_the_conversion(review):
    np.savez("ids.npz", input_ids=np.arange(40)[None])
    review.recommend(inputs="ids.npz", tolerance=0.02)
    review.accept(STREAM, form="float32")
    Path("script.py").write_text(review.code(), encoding="utf-8")
    assert "review.recommend(inputs='ids.npz', tolerance=0.02)" in review.code()
    runpy.run_path("script.py")
    assert onnx.load("t5-like.float16.onnx") == review.model()


def test_the_code_leaves_out_a_remedy_that_was_taken_back():
    onnx.save(magnifying(), "touchy.onnx")
    review = normviz.load("touchy.onnx", precision="float16")
    review.reopen(*review.recommend())
    Path("script.py").write_text(review.code(), encoding="utf-8")
    with pytest.raises(normviz.OutputsDifferError):
        runpy.run_path("script.py")


def test_progress_in_a_notebook_is_one_line_that_is_cleared_in_the_end(monkeypatch):
    texts = []
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(DisplayHandle, "display", lambda self, data, raw: texts.append("a new line"))
    monkeypatch.setattr(DisplayHandle, "update", lambda self, data, raw: texts.append(data["text/plain"]))
    converted(T5)
    assert (texts.count("a new line"), "Running the model in float16…" in texts, texts[-1]) == (1, True, "")


# The commands


def test_the_command_states_the_result(capsys):
    assert main(["fold", str(T5), "-o", "half.onnx", "--precision", "float16", "--verify"]) == 0
    printed = capsys.readouterr().out
    for words in ("input input_ids", "0% of the weights in float32, 1 Cast", "Least headroom", "✓ Within", "✓ Same"):
        assert words in printed


def test_the_command_writes_nothing_past_the_tolerance(capsys):
    assert main(["fold", str(T5), "-o", "half.onnx", "--precision", "float16", "--tolerance", "1e-7"]) == 1
    assert "✕ Not within the tolerance in float16: Δ" in capsys.readouterr().out
    assert not Path("half.onnx").exists()


def test_the_command_names_the_places_and_takes_a_choice_of_remedy(capsys):
    words = ["fold", str(T5), "-o", "half.onnx", "--precision", "float16"]
    assert main([*words, "--form", f"{STREAM}=float32"]) == 0
    assert f"Overflow, repaired with 'float32': {STREAM}" in capsys.readouterr().out
    assert share_in_float16(onnx.load("half.onnx")) < 0.8
    assert main([*words, "--skip", "Overflow"]) == 1
    assert "which float16 cannot hold. If its remedy is rejected" in capsys.readouterr().out


def test_progress_goes_to_the_function_that_is_given():
    converted(T5, progress=(messages := []).append)
    assert "Measuring the range of each tensor" in messages


# The inspector


def test_choosing_the_precision_converts_and_save_writes_it():
    browser = Browser(T5, decisions="mine.json")
    browser.ask("set_precision", precision="float16")
    browser.finish_tasks()
    assert browser["notice"]["text"].startswith("Within the tolerance in float16")
    browser.select(STREAM)
    assert browser.table() == {
        None: "float16 0.38× none",
        "rescale": "float16 98× none",
        "float32": "float32 ample 3,456",
    }
    assert "Least headroom" in text_of(browser.ask("results")["convert"]["html"])
    for action, arguments in (("lesson", {}), ("watch", {}), ("netron_model", {"side": "after", "drawn": ""})):
        browser.ask(action, **arguments)
    browser.ask("save", what="model", path=browser.ask("names")["names"]["model"], is_confirmed=False)
    browser.finish_tasks()
    assert share_in_float16(onnx.load("t5-like.float16.onnx")) == 1
    reopened = Browser(T5, decisions="mine.json")
    assert (reopened["header"]["precision"], reopened.status(STREAM)) == ("float16", "a")
    assert reopened.inspector.review.snapshot().has_passed


def test_the_inspector_saves_no_model_that_breaks(review):
    browser = Browser(review)
    browser.decide(STREAM, "rejected")
    assert browser.ask("results")["convert"]["changed"] == "the decisions or the target"
    browser.ask("save", what="model", path="broken.onnx", is_confirmed=True)
    browser.finish_tasks()
    assert (browser["notice"]["tone"], Path("broken.onnx").exists()) == ("bad", False)


def test_a_cancelled_conversion_changes_nothing():
    browser = Browser(T5)
    release = browser.hold_tasks()
    browser.ask("set_precision", precision="float16")
    browser.ask("cancel")
    release.set()
    browser.finish_tasks()
    assert set(browser["statuses"]) == {"o"}
    assert "Recommend" in browser.reply("save", what="model", path="half.onnx", is_confirmed=False)["error"]


def test_the_measurement_before_a_save_can_be_cancelled(review):
    browser = Browser(review)
    review.accept(STREAM, form="float32")
    release = browser.hold_tasks()
    browser.ask("save", what="model", path="half.onnx", is_confirmed=True)
    browser.ask("cancel")
    release.set()
    browser.finish_tasks()
    assert not Path("half.onnx").exists()


def test_another_target_asks_for_a_new_search(review):
    browser = Browser(review)
    browser.ask("retarget", target="portable")
    assert browser["notice"]["text"].startswith("Press Recommend")


def test_a_point_of_the_plot_can_be_chosen():
    browser = Browser(magnifying(), precision="float16")
    browser.measure("recommend")
    browser.ask("keep_regions", count=3)
    browser.finish_tasks()
    found = browser.inspector.review.conversion
    assert (found.remedies, found.share_in_float32) == ({"float32": 3}, pytest.approx(0.6, abs=0.01))
    assert found.tradeoffs


def test_a_name_in_the_model_stays_text():
    original = model(X_TO_Y, "a = MatMul(x, w)  y = Softplus(a)", w=matrix(scale=5e3))
    for node in original.graph.node:
        node.name = f"<script>{{value}}{node.name}"
    review, _ = converted(original)
    pages = (review.report("report.html").read_text(encoding="utf-8"), review.conversion._repr_html_())
    assert all("<script>" not in page for page in pages)
    assert "&lt;script&gt;{value}" in pages[0]
