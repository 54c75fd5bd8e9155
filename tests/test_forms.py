"""Several forms for each match: listing, accepting, storing, comparing and recommending them."""

import json
from pathlib import Path

import onnx
import pytest
from graphs import (
    DATA,
    assert_folds_to,
    assert_same,
    clamp,
    folded,
    group_norm,
    layer_norm,
    needs_accurate_layer_norm,
    ops,
    per_channel_norm,
    sheltered,
    unforeseen_mean,
    weight,
)

import normviz
from normviz.cli import main
from normviz.families.norms.forms.native import SafeNative
from normviz.targets import register
from normviz.targets.target import Target

VAE, UNET = str(normviz.example("vae")), str(normviz.example("unet"))
FIRST, LAST = "decoder/mid_block/resnets.0/norm1", "decoder/conv_norm_out"
CPU = "CPUExecutionProvider"


def names(match):
    return [form.name for form in match.forms]


def counts(path, *wanted):
    return tuple(ops(onnx.load(path)).count(op) for op in wanted)


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (sheltered(group_norm()), {}, ["native", "layer-norm"]),
        (sheltered(group_norm()), {"target": "ort-cpu"}, ["layer-norm", "native"]),
        (sheltered(group_norm()), {"target": "ort-cpu", "max_opset": 20}, ["layer-norm"]),
        (group_norm(), {}, ["native-safe", "native", "layer-norm"]),
        (group_norm(), {"target": "ort-cpu"}, ["layer-norm", "native-safe", "native", "layer-norm-uncentred"]),
        (per_channel_norm(), {}, ["native-safe", "instance-norm", "native", "layer-norm"]),
        (per_channel_norm(), {"max_opset": 17}, ["instance-norm", "layer-norm"]),
        (per_channel_norm(opset=13), {"target": "ort-cpu", "max_opset": 13}, ["instance-norm"]),
        (folded(per_channel_norm()), {"target": "ort-cpu"}, ["layer-norm", "instance-norm", "layer-norm-uncentred"]),
        (folded(group_norm(), target="ort-cpu"), {}, ["native-safe", "native"]),
        (layer_norm(), {}, ["native"]),
    ],
)
def test_the_forms_in_the_targets_order_each_give_the_same_outputs(source, options, expected):
    review = normviz.load(source, **options)
    (match,) = review
    assert names(match) == expected
    assert match.form == match.forms[0]
    for form in match.forms:
        review.accept(match, form=form)
        result = review.model()
        assert (match.form, result.opset_import[0].version, form.trust) == (form, form.opset, "proved")
        assert form.op in ops(result)
        assert_same(source, result, 1e-3)


def test_a_look_alike_has_no_form():
    review = normviz.load(normviz.example("lrn-even"))
    (match,) = review
    assert (match.forms, match.form) == ([], None)
    for call in (lambda: review.accept(match, form="native"), lambda: review.compare_forms(match)):
        with pytest.raises(normviz.NormvizError, match="padded by 2 before"):
            call()


def test_each_form_has_its_own_summary_caveats_and_picture():
    (match,) = normviz.load(sheltered(group_norm()))
    native, layer = match.forms
    assert (native.summary, native.opset, len(native.caveats)) == ("GroupNormalization", 21, 1)
    assert (layer.summary, layer.opset, layer.caveats) == ("LayerNormalization and BatchNormalization", 17, [])
    assert "BatchNormalization" in match.svg("layer-norm")
    assert "BatchNormalization" not in match.svg()
    assert normviz.load(DATA / "normalize_l2_dynamo18.onnx").matches[0].form.trust == "approximate"


def test_one_channel_to_a_group_falls_back_on_instance_norm():
    assert_folds_to(per_channel_norm(), "InstanceNormalization", max_opset=17)


def test_a_match_that_max_opset_refuses_can_still_take_a_form_by_name():
    review = normviz.load(group_norm(), max_opset=17)
    (match,) = review
    assert (match.status, match.form, names(match)) == ("refused", None, ["layer-norm"])
    assert "Or choose the form 'layer-norm'" in match.reason
    review.accept(match, form="layer-norm")
    assert (match.status, match.code, match.foldable) == ("accepted", None, True)
    assert_same(group_norm(), review.model())
    review.reject(match)
    assert review.model() == group_norm()


@pytest.mark.parametrize(
    ("form", "options", "words"),
    [
        ("layernorm", {}, "are: 'native', 'layer-norm'"),
        ("instance-norm", {}, "cannot be folded as 'instance-norm'"),
        ("native", {"max_opset": 20}, "Raise max_opset to 21"),
        (3, {}, "not int"),
    ],
)
def test_a_form_that_cannot_be_had_is_an_error_and_changes_nothing(form, options, words):
    review = normviz.load(VAE, **options)
    with pytest.raises(normviz.NormvizError, match=words):
        review.accept(FIRST, LAST, form=form)
    assert not review.undo()


def test_a_named_form_stays_and_an_unnamed_one_follows_the_target():
    review = normviz.load(VAE)
    review.accept(FIRST, form="native")
    review.accept(FIRST, LAST)
    review.accept_all()
    review.target = "ort-cpu"
    assert (review[FIRST].form.name, review[LAST].form.name) == ("native", "layer-norm")


def test_a_change_of_form_is_one_step_for_undo():
    review = normviz.load(VAE)
    review.accept(FIRST)
    review.accept(FIRST, form="layer-norm")
    review.undo()
    assert (review[FIRST].status, review[FIRST].form.name) == ("accepted", "native")


@pytest.fixture
def mixed():
    review = normviz.load(VAE)
    review.accept(FIRST, form="layer-norm")
    review.accept(LAST)
    return review


def test_the_decisions_file_holds_the_forms(mixed):
    stored = json.loads(mixed.save_decisions("mine.json").read_text())
    assert stored == json.loads((DATA / "decisions-v2.json").read_text()) | {"version": 3, "families": ["norms"]}
    normviz.fold(VAE, "out.onnx", decisions=DATA / "decisions-v2.json")
    assert onnx.load("out.onnx") == mixed.model()


def test_a_stored_form_that_cannot_be_had_is_reported_and_no_other_is_taken(mixed):
    Path("mine.json").write_text((DATA / "decisions-v2.json").read_text().replace("layer-norm", "later"))
    (sentence,) = mixed.load_decisions("mine.json")
    assert "accepted as 'later', but does not fold here" in sentence
    assert mixed[FIRST].status == "open"
    assert '"later"' in mixed.save_decisions("again.json").read_text()


@pytest.mark.parametrize(("key", "sentences"), [("from", 1), ("Form", 1), ("comment", 0)])
def test_a_misspelt_key_is_pointed_out(mixed, key, sentences):
    Path("mine.json").write_text((DATA / "decisions-v2.json").read_text().replace('"form"', f'"{key}"'))
    assert len(mixed.load_decisions("mine.json")) == sentences


def test_the_form_flag_rescues_decisions_that_max_opset_rules_out():
    normviz.fold(VAE, "out.onnx").save_decisions("mine.json")
    flags = ["--decisions", "mine.json", "--max-opset", "17", "--form", "GroupNorm=layer-norm"]
    assert main(["fold", VAE, "-o", "out.onnx", *flags]) == 0
    assert counts("out.onnx", "BatchNormalization") == (14,)


def test_the_code_the_report_and_the_table_hold_the_forms(mixed):
    exec(mixed.code(), {})
    assert onnx.load("vae.folded.onnx") == mixed.model()
    page = mixed.report("report.html").read_text(encoding="utf-8")
    assert (page.count("· form layer-norm"), page.count("· form native")) == (1, 13)
    assert ">layer-norm<" in mixed._repr_html_()


def test_scan_lists_the_forms(capsys):
    assert main(["scan", VAE, "--families", "norms", "--decisions", str(DATA / "decisions-v2.json")]) == 0
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert (first.split("  ")[-1], second.split("  ")[-1]) == ("layer-norm [native]", "native [layer-norm]")
    assert main(["scan", VAE, "--json"]) == 0
    match = json.loads(capsys.readouterr().out)["matches"][0]
    assert (match["form"], [(form["name"], form["opset"]) for form in match["forms"]]) == (
        "native",
        [("native", 21), ("layer-norm", 17)],
    )


@pytest.mark.parametrize(
    ("flags", "native", "lowered"),
    [
        (["--form", "GroupNorm=layer-norm"], 0, 18),
        (["--form", "*=layer-norm", "--form", "unet/conv_norm_out=native"], 1, 17),
        (["--form", "*=layer-norm", "--skip", "unet/conv_norm_out"], 0, 17),
        (["--form", "*=layer-norm", "--only", "unet/conv_norm_out"], 0, 1),
        (["--form", "*=layer-norm", "--max-opset", "17"], 0, 18),
        (["--form", "unet/conv_norm_out=native", "--target", "ort-cpu"], 1, 17),
    ],
)
def test_the_form_flag(flags, native, lowered):
    assert main(["fold", UNET, "-o", "out.onnx", *flags]) == 0
    assert counts("out.onnx", "GroupNormalization", "BatchNormalization") == (native, lowered)


def test_the_form_flag_changes_only_what_a_decisions_file_accepts():
    assert (
        main(
            [
                "fold",
                VAE,
                "-o",
                "out.onnx",
                "--decisions",
                str(DATA / "decisions-v1.json"),
                "--form",
                "*=native",
                "--max-opset",
                "21",
            ]
        )
        == 0
    )
    assert counts("out.onnx", "GroupNormalization", "BatchNormalization") == (1, 0)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--form", "*=layernorm"], "are: 'native', 'layer-norm'"),
        (["--form", "unet/conv_norm=native"], "Did you mean"),
        (["--form", "LayerNorm=native", "--skip", "LayerNorm"], "names no match that is being folded"),
    ],
)
def test_a_slip_in_the_form_flag_writes_nothing(flags, words, capsys):
    assert main(["fold", UNET, "-o", "out.onnx", *flags]) == 2
    assert words in capsys.readouterr().err
    assert not Path("out.onnx").exists()


def test_scan_turns_only_a_real_hint_into_a_flag(capsys):
    lookalike = clamp(low=weight(4))
    lookalike.graph.node[0].name = "shapes= max_opset"
    for source, flags, hints in (
        (lookalike, [], 0),
        (group_norm(shape="N, C, H, W"), [], 1),
        (group_norm(), ["--max-opset", "17"], 1),
    ):
        onnx.save(source, "model.onnx")
        main(["scan", "model.onnx", *flags])
        assert capsys.readouterr().out.count("On the command line") == hints


@needs_accurate_layer_norm
def test_compare_forms_puts_the_chain_beside_each_form(timed_as):
    timed_as(2, 0.7)
    review = normviz.load(VAE)
    found = review.compare_forms(FIRST, providers=["cpu", "tensorrt"])
    assert (list(found), found.best) == (["native", "layer-norm"], {CPU: "layer-norm"})
    native, layer = (found[name].runs[0].probe_at(100) for name in found)
    assert native.error_before == layer.error_before  # the same chain on the same inputs
    assert layer.error_after.relative_error < layer.error_before.relative_error < native.error_after.relative_error
    chain_row, native_row, layer_row = repr(found).splitlines()[3:6]
    assert chain_row.split()[:3] == ["as", "exported", "17"]
    assert native_row.endswith("2.00×  ⚠ less accurate, 2× slower")
    assert layer_row.endswith("0.70×  ✓ best")
    assert "TensorRT not measured" in found._repr_html_()
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["forms"]["native"]["verdict"] == "inconclusive"
    assert review[FIRST].status == "open"


def test_compare_takes_one_form():
    review = normviz.load(group_norm())
    assert review.compare("normed", form="layer-norm", providers="cpu", speed=False).subject == "normed as layer-norm"
    with pytest.raises(normviz.NormvizError, match="form= is for one match"):
        review.compare(form="layer-norm")


SHELTERED = sheltered(group_norm())


@pytest.mark.parametrize(
    ("source", "options", "ratios", "chosen", "words"),
    [
        (SHELTERED, {}, (0.5, 1), "layer-norm", "less accurate at mean 100. 'layer-norm': "),
        (SHELTERED, {}, (0.5, 2), None, "the chain is best. 'native': 2× faster, less accurate at mean 100."),
        (group_norm(), {}, (0.5, 1), "native-safe", "'native-safe' is best"),
        (group_norm(), {"max_opset": 17}, (0.5,), "layer-norm", "2× faster."),
        (per_channel_norm(), {"target": "ort-cpu"}, (0.8, 2, 0.79, 2), "layer-norm", "'layer-norm' is best"),
        (per_channel_norm(), {"target": "ort-cpu"}, (0.8, 2, 0.5, 2), "instance-norm", "'instance-norm' is best"),
    ],
)
@needs_accurate_layer_norm
def test_recommend_takes_the_best_form_or_keeps_the_chain(timed_as, source, options, ratios, chosen, words):
    timed_as(*ratios)
    review = normviz.load(source, **options)
    (match,) = review
    assert match.recommendation is None
    assert review.recommend() == ([match] if chosen else [])
    assert (match.form.name if match.status == "accepted" else None) == chosen
    assert words in match.recommendation
    assert words.replace("'", "&#39;") in review.report("report.html").read_text(encoding="utf-8")
    assert review.undo() == bool(chosen)


def test_recommend_leaves_decisions_and_approximate_folds_alone(timed_as):
    timed_as(0.5)
    rejected, approximate = normviz.load(layer_norm()), normviz.load(DATA / "normalize_l2_dynamo18.onnx")
    rejected.reject(*rejected)
    only_by_name = normviz.load(group_norm(), max_opset=17)
    only_by_name.reject(*only_by_name)
    assert rejected.recommend() == approximate.recommend() == only_by_name.recommend() == []
    assert "approximate, so never recommended" in repr(approximate.compare_forms(*approximate, providers="cpu"))
    with pytest.raises(normviz.NormvizError, match="not Match"):
        approximate.recommend(*approximate)
    assert [match.status for match in (*rejected, *approximate)] == ["rejected", "open"]


def test_recommend_measures_on_the_users_inputs(timed_as):
    timed_as(0.5)
    original, inputs = unforeseen_mean(3e-3)
    review = normviz.load(original)
    review.recommend(inputs=inputs)
    assert "'native': outputs differ" in review.matches[0].recommendation


@needs_accurate_layer_norm
def test_recommend_lets_a_failure_on_other_inputs_stand(timed_as):
    timed_as(0.5)
    original, far_off = unforeseen_mean(1e-3)
    (match,) = review = normviz.load(original)
    assert review.compare(match, form="native", inputs=far_off, providers="cpu").verdict == "different"
    review.recommend(inputs={"x": weight(1, 8, 8, 8)})
    assert "'native': outputs differ on real activations" in match.recommendation
    assert review.results.of_form(review.snapshot(), match.forms[0]).verdict == "different"


def test_recommend_takes_a_failure_back_on_the_same_inputs(timed_as):
    timed_as(0.5)
    review, inputs = normviz.load(layer_norm()), {"x": weight(1, 8, 8)}
    assert not review.compare(*review, inputs=inputs, tolerance=1e-12, providers="cpu").passed
    assert review.recommend(inputs=inputs, tolerance=1) == review.matches


def test_recommend_fails_if_the_users_inputs_do():
    review = normviz.load(normviz.example("llama"))
    with pytest.raises(normviz.NormvizError, match="fails on your inputs"):
        review.recommend(inputs={"input_ids": [[10_000]]})


def test_recommend_takes_a_form_that_makes_an_aten_model_runnable():
    register(Target("only-native", "native", preferred=(SafeNative,)))
    review = normviz.load(DATA / "groupnorm_aten_oldts13.onnx", "only-native")
    assert review.recommend() == review.matches
    assert "cannot run the chain at all. 'native-safe'" in review.matches[0].recommendation


@needs_accurate_layer_norm
def test_the_recommend_flag(timed_as, capsys):
    timed_as(2, 0.7)
    assert main(["fold", VAE, "-o", "out.onnx", "--recommend", "cpu", "--only", LAST]) == 0
    assert f"✓ {LAST}: On CPU the form 'layer-norm' is best." in capsys.readouterr().out
    assert counts("out.onnx", "GroupNormalization", "BatchNormalization") == (0, 1)
