import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import DATA, group_norm, layer_norm, model, ops, weight

import normviz
from normviz.cli import main
from normviz.ui import lab

UNET, VAE = str(normviz.example("unet")), str(normviz.example("vae"))


def test_scan_gives_json_and_text(capsys):
    assert main(["scan", str(normviz.example("lrn-even")), "--json"]) == 0
    (match,) = json.loads(capsys.readouterr().out)["matches"]
    assert match.keys() >= {"id", "kind", "nodes", "foldable", "reason", "caveats", "status"}
    assert (match["kind"], match["status"], match["code"]) == ("LRN", "refused", "window")
    assert main(["scan", str(normviz.example("lrn-even"))]) == 0
    assert match["reason"] in capsys.readouterr().out


def test_names_cannot_steer_the_terminal(capsys):
    model = group_norm()
    model.graph.node[2].name = "\x1b[2Jnorm"
    onnx.save(model, "model.onnx")
    main(["scan", "model.onnx"])
    assert "\\x1b[2Jnorm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "groups", "layers"),
    [
        ([], 18, 3),
        (["--only", "LayerNorm"], 0, 3),
        (["--only", "unet/conv_norm_out", "--only", "*/norm3"], 1, 1),
        (["--skip", "GroupNormalization", "--skip", "*/norm3"], 0, 2),
        (["--max-opset", "17"], 0, 3),
        (["--target", "ort-cpu"], 0, 21),
    ],
)
def test_fold_flags(flags, groups, layers):
    assert main(["fold", UNET, "-o", "out.onnx", *flags]) == 0
    result = ops(onnx.load("out.onnx"))
    assert (result.count("GroupNormalization"), result.count("LayerNormalization")) == (groups, layers)


def test_fold_replays_decisions_with_their_settings():
    assert main(["fold", VAE, "-o", "out.onnx", "--decisions", str(DATA / "decisions-v1.json")]) == 0
    assert ops(onnx.load("out.onnx")).count("BatchNormalization") == 1


def test_an_approximate_fold_needs_its_full_id():
    path = str(DATA / "normalize_l2_dynamo18.onnx")
    for pattern, is_folded in (("*", False), (normviz.load(path).matches[0].id, True)):
        assert main(["fold", path, "-o", "out.onnx", "--only", pattern]) == 0
        assert ("LpNormalization" in ops(onnx.load("out.onnx"))) == is_folded


def test_a_pattern_that_fits_nothing_is_an_error(capsys):
    assert main(["fold", UNET, "-o", "out.onnx", "--skip", "unet/conv_norm"]) == 2
    assert "Did you mean" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["fold", UNET, "-o", "out.onnx", "--tolerance", "1e-9"], "no effect without --verify"),
        (["fold", UNET, "-o", "out.onnx", "--decisions", str(DATA / "decisions-v1.json")], "no such tensor"),
        (["report", UNET, "-o", "out.onnx"], "name of a model"),
    ],
)
def test_a_slip_is_an_error_and_not_a_quiet_success(command, words, capsys):
    assert main(command) == 2
    assert words in capsys.readouterr().err
    assert not Path("out.onnx").exists()


def test_decisions_of_another_model_are_an_error(capsys):
    normviz.fold(VAE, "vae.onnx").save_decisions("vae.json")
    assert main(["fold", UNET, "-o", "out.onnx", "--decisions", "vae.json"]) == 2
    assert "None of the decisions" in capsys.readouterr().err


def test_a_shape_flag_is_a_shape_override():
    onnx.save(group_norm(("[0, 4", "[1, 4")), "model.onnx")
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--shape", "x=1,8,H,W"]) == 0
    assert ops(onnx.load("out.onnx")) == ["GroupNormalization"]


@pytest.mark.slow
def test_verify_writes_only_what_passes():
    assert main(["fold", VAE, "-o", "out.onnx", "--verify", "--tolerance", "1e-12"]) == 1
    assert not Path("out.onnx").exists()
    assert main(["fold", VAE, "-o", "out.onnx", "--verify"]) == 0
    assert Path("out.onnx").exists()


def test_compare_fails_on_one_altered_gamma(capsys):
    onnx.save(layer_norm(), "a.onnx")
    onnx.save(layer_norm(gamma=weight(8) * 1.1), "b.onnx")
    assert main(["compare", "a.onnx", "a.onnx"]) == 0
    capsys.readouterr()
    assert main(["compare", "a.onnx", "b.onnx", "--json", "--provider", "cpu"]) == 1
    assert json.loads(capsys.readouterr().out)["passed"] is False


@pytest.mark.slow
def test_the_report_holds_pictures_decisions_and_measurements():
    assert main(["report", str(normviz.example("groupnorm")), "-o", "report.html"]) == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("<svg", "1 accepted", "Same outputs", "Error against input mean"))


def test_lab_copies_the_notebooks_and_keeps_the_users_edits(tmp_path):
    first = Path(lab.prepare(None, tmp_path))
    first.write_text("mine")
    assert lab.prepare(None, tmp_path) == first.as_posix()
    assert (first.read_text(), len(list(first.parent.glob("*.ipynb")))) == ("mine", 9)


def test_lab_gives_each_model_a_notebook_of_its_own(tmp_path):
    for folder in ("a", 'b\'s "é"'):
        Path(folder).mkdir()
        onnx.save(group_norm(), f"{folder}/model.onnx")
    names = [lab.prepare(f"{folder}/model.onnx", tmp_path) for folder in ("a", 'b\'s "é"') * 2]
    assert names[0] == names[2] != names[1] == names[3]
    scope = {}
    exec(json.loads(Path(names[1]).read_text())["cells"][1]["source"], scope)
    assert len(scope["inspector"].review.matches) == 1


def test_lab_refuses_a_bad_model_before_it_starts(capsys):
    assert main(["lab", "absent.onnx", "--no-browser"]) == 2
    assert "absent.onnx" in capsys.readouterr().err


def test_a_verdict_comes_last_and_after_few_lines(capsys):
    many = ", ".join(f"float[N, 8] {{0}}{k}" for k in range(60))
    for path, op in (("a.onnx", "Neg"), ("b.onnx", "Abs")):
        body = " ".join(f"y{k} = {op}(x{k})" for k in range(60))
        onnx.save(model(f"({many.format('x')}) => ({many.format('y')})", body), path)
    assert main(["compare", "a.onnx", "b.onnx", "--no-speed", "--provider", "cpu"]) == 1
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 10
    assert printed.splitlines()[-1].startswith("✕ Outputs differ")
    assert "✓" not in printed
    assert "µs" not in printed
    assert main(["fold", str(normviz.example("groupnorm")), "-o", "out.onnx", "--verify"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("✓ Same outputs")


def test_sizes_values_and_samples_as_flags(capsys):
    onnx.save(model("(float[N, past] x, float[2] k, bool on) => (float[?, ?] y)", "y = Neg(x)"), "a.onnx")
    np.savez("first.npz", k=[1.0, 2.0])
    flags = ["--dim", "past=128", "--value", "on=false", "--inputs", "first.npz", "--inputs", "first.npz"]
    assert main(["compare", "a.onnx", "a.onnx", "--no-speed", "--json", *flags, "--value", "k=0.5,3"]) == 0
    stored = json.loads(capsys.readouterr().out)
    assert (stored["verdict"], stored["samples"]) == ("same", ["your sample 1", "your sample 2"])
    assert stored["inputs"] == {
        "k": "float32 [2], yours",
        "on": "bool [], yours",
        "x": "float32 [1, 128], normal, seed 0",
    }
    for flag, text in (("--dim", "past"), ("--dim", "past=-1"), ("--value", "k=fast"), ("--value", "3")):
        with pytest.raises(SystemExit):
            main(["compare", "a.onnx", "a.onnx", flag, text])
        assert ", such as " in capsys.readouterr().err


def test_fold_leads_with_what_it_wrote_and_lists_runtimes_only_if_asked(capsys):
    assert main(["fold", "example:vae", "-o", "out.onnx", "--verify"]) == 0
    first, *middle, last = capsys.readouterr().out.splitlines()
    assert (first.split()[0], last.split(":")[0]) == ("Wrote", "✓ Same outputs")
    assert sum("--runtimes" in line for line in middle) == 1
    assert not any("TensorRT" in line for line in middle)
    main(["fold", "example:vae", "-o", "out.onnx", "--runtimes"])
    assert "TensorRT, for GroupNormalization" in capsys.readouterr().out


def test_a_fold_that_is_refused_throughout_gives_the_way_out(capsys):
    assert main(["fold", "example:vae", "-o", "out.onnx", "--max-opset", "17"]) == 0
    assert "choose the form 'layer-norm'" in capsys.readouterr().out


def test_an_unknown_example_is_named_and_an_example_is_never_a_destination(capsys):
    with pytest.raises(SystemExit):
        main(["scan", "example:vea"])
    assert "There is no example 'vea'" in capsys.readouterr().err
    before = normviz.example("bert").read_bytes()
    main(["fold", "example:groupnorm", "-o", "example:bert"])
    assert normviz.example("bert").read_bytes() == before


@pytest.mark.slow
def test_a_comparison_with_a_conversion_suggests_its_tolerance_and_blames_no_harmless_cast(capsys):
    main(["fold", "example:t5-like", "-o", "half.onnx", "--precision", "float16"])
    assert main(["compare", "example:t5-like", "half.onnx", "--no-speed"]) == 1
    last = capsys.readouterr().out.splitlines()[-1]
    assert "a tolerance of 0.01 is usual. Give that" in last
    assert "∞" not in last


def test_a_check_says_that_no_gpu_has_run(capsys):
    main(["check", "example:groupnorm"])
    printed = capsys.readouterr().out
    assert ("not run: GPU" in printed.splitlines()[-1]) == ("GPU: not measured" in printed)


def test_the_command_for_a_bug_report_runs_as_it_is_printed(capsys):
    assert main(["check", "example:traced", "--expected", "example:traced.npz", "-o", "check.html"]) == 1
    command = capsys.readouterr().out.split("For a bug report: normviz ")[1].splitlines()[0]
    assert main(command.split()) == 0
    assert Path("bug/model.onnx").exists()
