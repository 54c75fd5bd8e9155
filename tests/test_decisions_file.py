"""The decisions file that an inspector keeps up to date: no decision and no setting is lost, whoever writes it."""

import json
import shutil
import tempfile
from pathlib import Path

import onnx
import pytest
from graphs import ops, opsets, residual_blocks
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from widget import Browser, stored

import normviz

pytestmark = pytest.mark.any_stack

MODEL = residual_blocks(3)
IDS = [match.id for match in normviz.load(MODEL)]


def read(path="mine.json"):
    return json.loads(Path(path).read_text())


@pytest.fixture
def two():
    return [Browser(MODEL, decisions="mine.json") for _ in range(2)]


def test_accept_shown_overturns_no_rejection_that_the_other_inspector_has_made(two):
    two[0].decide(IDS[1], "rejected")
    two[1].accept_shown()
    assert (two[1]["statuses"], stored()[IDS[1]]) == ("ara", "rejected")
    assert two[1]["notice"]["text"] == "Accepted 2 of 3. Not changed: 1 that you had rejected."


def test_nor_does_python(two):
    two[0].decide(IDS[1], "rejected")
    two[1].inspector.review.accept_all()
    two[0].inspector.review.reopen(IDS[0])
    assert ops(two[1].inspector.review.model()).count("LayerNormalization") == 1


def test_a_click_on_a_match_that_the_other_has_decided_does_nothing(two):
    two[0].decide(IDS[1], "rejected")
    assert "has changed since you asked" in two[1].decide(IDS[1], "accepted")["error"]
    assert (two[1]["statuses"], stored()) == ("oro", {IDS[1]: "rejected"})


def test_a_write_keeps_the_target_that_the_other_has_chosen(two):
    two[0].ask("retarget", target="ort-cpu")
    two[1].inspector.review.reject(IDS[0])
    assert (read()["target"], two[1]["header"]["target"]) == ("ort-cpu", "ort-cpu")
    assert "the target 'ort-cpu'" in two[1]["notice"]["text"]


def test_undo_does_not_take_back_what_the_other_has_decided_since(two):
    two[0].accept_shown()
    two[1].ask("catch_up")
    two[1].decide(IDS[1], "rejected")
    two[0].ask("undo")
    assert stored() == {IDS[1]: "rejected"}


def test_saving_the_decisions_onto_the_file_erases_nothing(two):
    seen = two[1].subject()
    two[0].decide(IDS[1], "rejected")
    two[1].ask("catch_up")
    assert two[1].ask("save", subject=seen, what="decisions", path="mine.json", is_confirmed=False) is None
    assert stored() == {IDS[1]: "rejected"}


def test_a_model_is_not_saved_with_a_fold_that_the_other_has_just_rejected(two):
    two[1].accept_shown()
    two[0].ask("catch_up")
    two[0].decide(IDS[1], "rejected")
    assert "nothing was saved" in two[1].reply("save", what="model", path="out.onnx", is_confirmed=True)["error"]
    assert (two[1]["statuses"], Path("out.onnx").exists()) == ("ara", False)


def test_a_missing_folder_stays_on_the_screen_until_it_is_made():
    browser = Browser(MODEL, decisions="out/d.json")
    assert "does not exist" in browser["header"]["unsaved"]
    browser.accept_shown()
    assert (browser["notice"]["text"], "does not exist" in browser["header"]["unsaved"]) == ("Accepted 3 of 3.", True)
    Path("out").mkdir()
    browser.ask("catch_up")
    assert (browser["header"]["unsaved"], list(stored("out/d.json"))) == ("", IDS)


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda text: text[:20], "not valid JSON"), (lambda text: text.replace("standard", "x"), "'x'")],
)
def test_a_file_that_was_damaged_meanwhile_is_not_written_over_and_loses_nothing(damage, words):
    browser = Browser(MODEL, decisions="mine.json")
    browser.decide(IDS[0], "rejected")
    whole = Path("mine.json").read_text()
    Path("mine.json").write_text(damage(whole))
    browser.decide(IDS[1], "accepted")
    assert (words in browser["header"]["unsaved"], Path("mine.json").read_text()) == (True, damage(whole))
    Path("mine.json").write_text(whole)
    browser.ask("catch_up")
    assert (browser["header"]["unsaved"], stored()) == ("", {IDS[0]: "rejected", IDS[1]: "accepted"})


def test_looking_writes_nothing_and_a_note_in_the_file_stays():
    text = normviz.load(MODEL).save_decisions("mine.json").read_text().replace("{", '{"note": "for the NPU",', 1)
    Path("mine.json").write_text(text)
    browser = Browser(MODEL, decisions="mine.json")
    browser.picture()
    assert Path("mine.json").read_text() == text
    browser.decide(IDS[0], "rejected")
    assert read()["note"] == "for the NPU"


def test_a_file_that_was_deleted_comes_back_only_with_the_next_change():
    browser = Browser(MODEL, decisions="mine.json")
    browser.decide(IDS[0], "rejected")
    Path("mine.json").unlink()
    browser.ask("catch_up")
    assert (browser["statuses"], Path("mine.json").exists()) == ("roo", False)
    browser.decide(IDS[1], "rejected")
    assert list(stored()) == IDS[:2]


def test_a_review_keeps_its_own_decisions_beside_those_of_the_file():
    Browser(MODEL, decisions="mine.json").decide(IDS[0], "rejected")
    review = normviz.load(MODEL)
    review.accept(*IDS[:2])
    assert Browser(review, decisions="mine.json")["statuses"] == "rao"
    assert stored() == {IDS[0]: "rejected", IDS[1]: "accepted"}


WHO = st.sampled_from([0, 1])
LETTERS = {"open": "o", "accepted": "a", "rejected": "r"}


class TwoInspectors(RuleBasedStateMachine):
    """Each acts on what its own screen shows, which may be out of date. `statuses` and `settings` are the truth."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.model, self.other, self.file = (self.folder / name for name in ("m.onnx", "other.onnx", "d.json"))
        for path in (self.model, self.other):
            onnx.save(MODEL, path)
        self.browsers = [Browser(self.model, decisions=self.file) for _ in range(2)]
        self.statuses, self.target, self.opset = dict.fromkeys(IDS, "o"), "standard", None
        self.last_opsets = [None, None]

    def teardown(self):
        for browser in self.browsers:
            browser.inspector.close()
        shutil.rmtree(self.folder)

    def shown(self, who):
        browser = self.browsers[who]
        return dict(zip(IDS, browser["statuses"], strict=True)), browser["header"]["target"], browser["header"]["opset"]

    def truth(self):
        """Below opset 17 the chains cannot fold, which the list shows whatever was decided."""
        is_lowered = self.target == "portable" and self.opset not in (None, 17)
        statuses = dict.fromkeys(IDS, "x") if is_lowered else self.statuses
        return statuses, self.target, (self.opset or 17) if self.target == "portable" else 0

    def after(self, who, was_current, reply):
        """An action on a screen that is up to date succeeds. Any action brings the screen up to date."""
        assert "error" not in reply or (not was_current and "Look, and try again" in reply["error"]), reply
        if self.target == "portable":
            self.last_opsets[who] = self.opset
        return "error" not in reply

    def act(self, who, action, **arguments):
        was_current = self.shown(who) == self.truth() and not self.is_behind(who)
        return self.after(who, was_current, self.browsers[who].reply(action, **arguments))

    def is_behind(self, who):
        ours = self.browsers[who].inspector.review.snapshot().stored()
        return self.file.exists() and json.loads(ours.to_json()) != read(self.file)

    @rule(who=WHO, key=st.sampled_from(IDS), status=st.sampled_from(list(LETTERS)))
    def decide(self, who, key, status):
        seen = self.shown(who)[0][key]
        self.browsers[who].select(key)
        if seen != "x" and self.act(who, "decide", status=status):
            assert seen == self.statuses[key], "A decision that was never seen has been overturned."
            self.statuses[key] = LETTERS[status]

    @rule(who=WHO, status=st.sampled_from(["accepted", "rejected"]))
    def decide_all_shown(self, who, status):
        seen = self.shown(who)[0]
        if self.act(who, "decide_many", ids=IDS, status=status, form=None):
            self.statuses |= {key: LETTERS[status] for key in IDS if seen[key] == self.statuses[key] == "o"}

    @rule(who=WHO, key=st.sampled_from(IDS))
    def reject_in_python(self, who, key):
        self.browsers[who].inspector.review.reject(key)
        self.after(who, True, {})
        self.statuses[key] = "r"

    @rule(who=WHO, name=st.sampled_from(["standard", "ort-cpu", "portable"]))
    def choose_target(self, who, name):
        if self.act(who, "retarget", target=name):
            self.target, self.opset = name, self.last_opsets[who] if name == "portable" else None

    @rule(who=WHO, opset=st.sampled_from([13, 17]))
    def choose_opset(self, who, opset):
        if self.shown(who)[1] == "portable" and self.act(who, "limit_opset", opset=opset):
            self.opset = self.last_opsets[who] = opset

    @rule(who=WHO)
    def save_model(self, who):
        statuses, _, opset = self.shown(who)
        if self.act(who, "save", what="model", path=str(self.folder / "out.onnx"), is_confirmed=True):
            self.browsers[who].finish_tasks()
            saved = onnx.load(self.folder / "out.onnx")
            chains = {node.name for node in saved.graph.node if node.op_type == "ReduceMean"}
            assert [f"mean{k}" not in chains for k in (1, 2, 3)] == [statuses[key] == "a" for key in IDS]
            assert opsets(saved) == {opset or 17}
            assert self.shown(who) == self.truth()

    @rule(who=WHO)
    def save_decisions(self, who):
        self.act(who, "save", what="decisions", path=str(self.file), is_confirmed=True)

    @rule(who=WHO, is_via_another=st.booleans())
    def open_again(self, who, is_via_another):
        for path in (self.other, self.model) if is_via_another else (self.model,):
            self.act(who, "open", path=str(path))
        assert self.shown(who) == self.truth()

    @rule(who=WHO)
    def restart(self, who):
        self.browsers[who].inspector.close()
        self.browsers[who], self.last_opsets[who] = Browser(self.model, decisions=self.file), None
        self.after(who, True, {})
        assert self.shown(who) == self.truth()

    @rule(who=WHO)
    def look(self, who):
        self.act(who, "catch_up")
        assert self.shown(who) == self.truth()

    @invariant()
    def the_file_holds_everything(self):
        data = read(self.file) if self.file.exists() else {"target": "standard", "max_opset": None, "decisions": []}
        held = {entry["id"]: LETTERS[entry["status"]] for entry in data["decisions"]}
        assert held == {key: letter for key, letter in self.statuses.items() if letter != "o"}
        assert (data["target"], data["max_opset"]) == (self.target, self.opset)


TestTwoInspectors = pytest.mark.slow(TwoInspectors.TestCase)
TestTwoInspectors.settings = settings(stateful_step_count=25)


def test_an_audit_takes_in_what_the_other_has_decided(two):
    two[0].decide(IDS[1], "accepted")
    two[1].inspector.review.audit()
    assert two[1]["statuses"] == "oao"
