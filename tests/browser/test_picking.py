"""Picking folds in real JupyterLab: what is shown is what is acted on."""

import re

import numpy as np
import onnx
from batch_norms import statistics
from graphs import assert_same, followed_by, group_norm, residual_blocks, weight
from lab import IDS, VAE, drawn, fill_in, form_row, inspecting, notice, open_tab, press, tally
from playwright.sync_api import expect

import normviz


def type_at_once(inspector, keys):
    """Faster than Python answers."""
    script = "(root, keys) => [...keys].map((key) => root.dispatchEvent(new KeyboardEvent('keydown', {key})))"
    inspector.evaluate(script, keys)


def test_from_normviz_lab_to_a_saved_model(notebook, lab_folder):
    notebook.page.goto(f"{notebook.address}/?token={notebook.token}")
    notebook.wait_for_kernel()
    notebook.page.locator(".jp-CodeCell .cm-content").first.click()
    notebook.type("Shift+Enter")
    inspector = notebook.page.locator(".nv-inspector")
    expect(form_row(inspector, "native")).to_contain_text(re.compile(r"✓ same.*⚠.*×"))
    inspector.get_by_role("button", name="warning").click()
    expect(inspector.get_by_role("tabpanel")).to_contain_text("Less accurate at non-zero mean")
    expect(open_tab(inspector, "Speed")).to_contain_text("After ÷ before")

    for name in ("Accept", "Accept", "Reject"):
        press(inspector, name)
    tally(inspector).to_contain_text("2 accepted · 1 rejected")
    press(inspector, "Undo")
    tally(inspector).to_contain_text("2 accepted · 0 rejected")
    expect(inspector.locator(".nv-bottom")).to_contain_text("296 → 280 nodes · opset 17 → 21")
    press(inspector, "Results")
    press(inspector, "Compare model")
    expect(inspector.get_by_role("tabpanel")).to_contain_text("Drift along depth")
    press(inspector, "Matches")
    inspector.locator(".nv-match").nth(4).click()
    press(inspector, "Results")
    expect(inspector.get_by_role("tabpanel").get_by_text("Same outputs")).to_be_visible()

    fill_in(inspector, "Save", File="picked.onnx")
    notice(inspector).to_contain_text("2 folds")
    saved = onnx.load(lab_folder / "normviz-notebooks" / "picked.onnx")
    assert [match.id for match in normviz.load(saved).matches] == IDS[2:]
    assert [node.op_type for node in saved.graph.node].count("GroupNormalization") == 2
    assert_same(onnx.load(normviz.example("vae")), saved, 1e-3, sizes=[4])


def test_picking_a_row_redraws_after_and_accept_takes_it(notebook):
    inspector = notebook.run(VAE)
    after = inspector.locator(".nv-pane").nth(1)
    form_row(inspector, "native").click()
    notebook.type("ArrowDown")
    expect(after).to_contain_text("BatchNormalization")
    notebook.type("a")
    drawn(inspector, IDS[1])
    expect(inspector.get_by_label("native", exact=True)).to_be_checked()

    notebook.type("k")
    expect(inspector.locator(".nv-status")).to_have_text("✓ accepted as layer-norm")
    expect(inspector.get_by_role("button", name="Accept", exact=True)).to_be_disabled()
    notebook.type("f")
    expect(after).to_contain_text("GroupNormalization")
    assert notebook.python("inspector.review.matches[0].form.name") == "layer-norm"
    press(inspector, "Accept")
    drawn(inspector, IDS[1])
    expect(inspector.locator(".nv-match").first).to_contain_text("native")

    form_row(inspector, "keep").click()
    expect(inspector.locator(".nv-pane")).to_have_count(1)
    press(inspector, "Keep")
    tally(inspector).to_contain_text("1 accepted · 1 rejected")


def test_keys_that_are_typed_ahead_act_in_order(notebook):
    inspector = notebook.run(VAE)
    drawn(inspector, IDS[0])
    type_at_once(inspector, "rua")
    tally(inspector).to_contain_text("1 accepted · 0 rejected")
    assert notebook.statuses() == "a"
    type_at_once(inspector, "fajffaf")
    drawn(inspector, IDS[4])
    expect(inspector.locator(".nv-pane").nth(1)).to_contain_text("BatchNormalization")
    forms = notebook.python("[match.status == 'accepted' and match.form.name for match in inspector.review][:5]")
    assert forms == ["native", "layer-norm", False, "native", False]


def test_a_double_click_acts_once(notebook):
    inspector = notebook.run(inspecting("normviz.example('llama'), families='norms'"))
    inspector.get_by_role("button", name="Accept", exact=True).dblclick(delay=120)
    tally(inspector).to_contain_text("1 accepted")
    notebook.python(
        "setattr(inspector.review, 'recommend_among', lambda *_: globals().setdefault('runs', []).append(1) or [])"
    )
    inspector.get_by_role("button", name="Recommend").dblclick(delay=120)
    notice(inspector).to_contain_text("Measured the forms of 4 chains on CPU")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()
    assert (notebook.statuses(), notebook.python("runs")) == ("a", [1])


def test_a_match_that_the_filter_hides_is_not_decided(notebook):
    inspector = notebook.run(VAE)
    inspector.get_by_label("Filter").fill("conv_norm_out")
    notebook.type("Enter", "a")
    tally(inspector).to_contain_text("1 accepted")
    inspector.get_by_label("Filter").fill("no such match")
    notebook.type("Enter", "r")
    notice(inspector).to_contain_text("The filter hides this match")
    assert notebook.statuses() == "o" * 13 + "a"
    notebook.type("u")
    expect(inspector.get_by_label("Filter")).to_have_value("")
    notice(inspector).to_be_hidden()


def test_bulk_decisions_leave_earlier_ones_and_say_so(notebook):
    inspector = notebook.run(VAE)
    inspector.press("r")
    drawn(inspector, IDS[1])
    inspector.get_by_role("button", name="mid_block", exact=True).hover()
    press(inspector, "Accept all in mid_block")
    notice(inspector).to_contain_text("Accepted 4 of 5. Not changed: 1 that you had rejected")
    inspector.get_by_label("Filter").fill("norm1")
    press(inspector, "Accept shown")
    notice(inspector).to_contain_text("Accepted 4 of 6. Not changed: 1 that you had rejected")
    assert notebook.statuses() == "raaaaaoaoaoa"

    inspector.get_by_label("Filter").fill("")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()
    notebook.python(f"[inspector.review.compare(key, speed=False).verdict for key in {IDS[:3]}]")
    inspector.get_by_label("Order").select_option("error")
    errors = [float(text[2:]) for text in inspector.locator(".nv-score").all_inner_texts() if "Δ" in text]
    assert len(errors) >= 3
    assert errors == sorted(errors, reverse=True)


def test_a_form_for_a_match_that_max_opset_refuses(notebook):
    inspector = notebook.run(inspecting("normviz.example('vae'), families='norms', max_opset=17"))
    expect(inspector.locator(".nv-forms")).to_contain_text("Or choose the form 'layer-norm'")
    form_row(inspector, "layer-norm").click()
    press(inspector, "Accept")
    tally(inspector).to_contain_text("1 accepted · 0 rejected · 0 open · 13 refused")
    drawn(inspector, IDS[1])
    inspector.press("f")
    press(inspector, "All as layer-norm")
    tally(inspector).to_contain_text("14 accepted")


def test_figures_follow_the_settings_in_the_header(notebook):
    np.savez(notebook.folder / "real.npz", x=np.random.default_rng(0).standard_normal((1, 16, 4, 4), np.float32))
    inspector = notebook.run(inspecting("normviz.example('groupnorm')"))
    expect(form_row(inspector, "native")).to_contain_text("✓ same")
    inspector.press("a")
    press(inspector, "Results")
    press(inspector, "Compare model")
    verdict = inspector.get_by_role("tabpanel").get_by_text("Same outputs")
    expect(verdict).to_be_visible()

    dialog = fill_in(inspector, "Inputs", Inputs="absent.npz")
    expect(dialog.get_by_role("alert")).to_contain_text("Cannot read inputs")
    notebook.type("Escape")
    fill_in(inspector, "Inputs", Tolerance="1e-12", Inputs="real.npz")
    expect(inspector.get_by_role("tabpanel")).to_contain_text("Out of date: the inputs and the settings have changed")
    expect(verdict).to_be_hidden()
    press(inspector, "Compare model")
    expect(inspector.get_by_role("tabpanel")).to_contain_text("on real.npz, tolerance 1e-12")
    press(inspector, "Matches")
    expect(form_row(inspector, "native")).to_contain_text("✕ differ")
    expect(inspector.locator(".nv-notes")).to_contain_text("real.npz, tolerance 1e-12")


def test_a_click_while_the_kernel_is_busy_shows_that_and_counts_once(notebook):
    inspector = notebook.run(VAE)
    drawn(inspector, IDS[0])
    notebook.keep_busy(until=notebook.folder / "done")
    press(inspector, "Accept")
    expect(inspector.locator(".nv-progress")).to_contain_text("Waiting for the kernel")
    notebook.page.wait_for_timeout(1600)  # past the time for which keys are kept
    notebook.type("j", "a")
    notice(inspector).to_contain_text("The kernel was busy")
    expect(inspector.locator(".nv-viewport")).to_have_css("opacity", "0")
    (notebook.folder / "done").touch()
    drawn(inspector, IDS[1])
    assert notebook.statuses() == "a"


def test_python_and_two_inspectors(notebook):
    notebook.run(VAE, "other = normviz.inspect(normviz.example('bert'))\nother")
    first, second = (notebook.page.locator(".nv-inspector").nth(k) for k in (0, 1))
    second.press("r")
    notebook.python("inspector.review.accept_all()")
    tally(first).to_contain_text("14 accepted · 0 rejected")
    tally(second).to_contain_text("0 accepted · 1 rejected")
    first.get_by_label("Target").select_option("ort-cpu")
    expect(first.locator(".nv-viewport")).to_contain_text("BatchNormalization")
    assert notebook.python("[inspector.review.target, other.review.target]") == ["ort-cpu", "standard"]
    notebook.python("setattr(inspector, 'selected', '')")
    expect(first.get_by_role("region", name="Results")).to_be_visible()


def test_cancel_stops_a_measurement_while_the_kernel_stays_responsive(notebook):
    stuck = notebook.folder / "stuck"
    stuck.write_text("#!/bin/sh\nexec sleep 600\n")
    stuck.chmod(0o755)
    inspector = notebook.run(inspecting("normviz.example('vae'), families='norms', python='./stuck'"))
    expect(inspector.get_by_role("button", name="Cancel")).to_be_visible()
    assert notebook.python("6 * 7") == 42
    press(inspector, "Cancel")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()
    expect(form_row(inspector, "native")).to_contain_text("not measured")
    fill_in(inspector, "Run on", Python="")
    expect(form_row(inspector, "native")).to_contain_text("✓ same")


def test_from_the_audit_to_a_match_and_its_fix(notebook):
    inspector = notebook.run(inspecting("normviz.example('llama-float16'), families='norms'"))
    press(inspector, "Results")
    audit = open_tab(inspector, "Float16 audit")
    press(inspector, "Audit")
    press(audit, "model/model/norm")
    expect(inspector.locator(".nv-viewport .nv-fault")).to_contain_text("Pow")
    press(inspector, "Results")
    press(inspector, "Accept the 5 fixes")
    tally(inspector).to_contain_text("5 accepted")
    expect(audit).to_contain_text("Out of date: the folds have changed")


def test_the_filter_takes_a_number_whole_and_a_dot_for_a_slash(notebook):
    original = residual_blocks(12)
    for node in original.graph.node:
        node.name = f"/model/layers.{re.sub('[a-z]', '', node.name) or 0}/norm/{node.name}"
    onnx.save(original, notebook.folder / "m.onnx")
    inspector = notebook.run(inspecting("'m.onnx'"))
    for text in ("layers.1", "model.layers.1.norm"):
        inspector.get_by_label("Filter").fill(text)
        expect(inspector.locator(".nv-match")).to_have_count(1)
    press(inspector, "Accept shown")
    tally(inspector).to_contain_text("1 accepted")
    inspector.get_by_label("Filter").fill("layers (")
    expect(inspector.locator(".nv-match")).to_have_count(0)


def test_the_list_can_be_filtered_by_family(notebook):
    body = "t = Conv(n, w) y = BatchNormalization(t, gamma2, beta2, mean2, var2)"
    onnx.save(
        followed_by(group_norm(), body, w=weight(3, 8, 1, 1), **statistics(3, "2")), notebook.folder / "both.onnx"
    )
    inspector = notebook.run(inspecting("'both.onnx', families=['norms', 'weights']"))
    inspector.get_by_label("Family").select_option("weights")
    press(inspector, "Accept shown")
    tally(inspector).to_contain_text("1 accepted")
    assert notebook.statuses() == "oa"
    fill_in(inspector, "Open another model", **{"Path of a model": str(normviz.example("vae"))})
    drawn(inspector, IDS[0])
    expect(inspector.get_by_label("Family")).to_be_hidden()


def test_a_constant_lights_up_in_the_new_weight_and_the_new_bias(notebook):
    inspector = notebook.run(inspecting("normviz.example('resnet')"))
    drawn(inspector, "stem/bn@weights")
    lit = inspector.locator("[data-link].nv-lit")
    inspector.locator("[data-link='μ']").first.hover()
    expect(lit).to_have_count(2)
    inspector.locator("[data-link='scale']").first.hover()
    expect(lit).to_have_count(3)
