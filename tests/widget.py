"""Drive the inspector as its browser side would, through its traits and its messages."""

import io
import json
import re
import threading
from pathlib import Path

import normviz

_QUERIES = (
    "map",
    "facts",
    "find",
    "picture",
    "details",
    "search",
    "lesson",
    "forms",
    "figures",
    "results",
    "watch",
    "code",
    "netron_model",
    "catch_up",
)


def text_of(html):
    return " ".join(re.sub(r"<(style|title)>.*?</\1>|<[^>]*>", " ", html, flags=re.DOTALL).split())


def stored(path="mine.json"):
    """The status of each match in a decisions file."""
    return {entry["id"]: entry["status"] for entry in json.loads(Path(path).read_text())["decisions"]}


class Browser:
    def __init__(self, source=None, **options):
        self.inspector = normviz.inspect(source, **options)
        self.pieces, self._pick = [], None
        self.inspector.send = lambda heading, buffers: self.pieces.append((heading, *buffers))

    def __getitem__(self, trait):
        return self.inspector.get_state()[trait if trait == "selected" else f"_{trait}"]

    def select(self, key):
        self._pick = None
        self.inspector.set_state({"selected": key})

    def pick(self, form):
        """None picks the chain."""
        self._pick = (form,)

    def row(self, key):
        return next(row for row in self["rows"] if row["id"] == key) | self["amendments"].get(key, {})

    def subject(self):
        """What is on the screen now."""
        key = self["selected"]
        (picked,) = self._pick or (self.row(key)["form"] if key else None,)
        return {"revision": self["header"].get("revision", 0), "id": key, "picked": picked}

    def reply(self, action, buffers=(), subject=None, **arguments):
        message = {"request": "r", "action": action, "arguments": arguments, "isCommand": action not in _QUERIES}
        self.pieces = []
        self.inspector._handle_custom_msg(message | {"subject": subject or self.subject()}, list(buffers))
        whole = io.BytesIO(b"".join(piece for _, piece in self.pieces))
        reply, *self.buffers = map(whole.read, self.pieces[0][0]["sizes"])
        return json.loads(reply)

    def ask(self, action, **arguments):
        reply = self.reply(action, **arguments)
        assert "error" not in reply, reply
        return reply["result"]

    def status(self, key):
        return self["statuses"][[row["id"] for row in self["rows"]].index(key)]

    def decide(self, key, status):
        self.select(key)
        return self.reply("decide", status=status)

    def accept_shown(self):
        return self.reply("decide_many", ids=[row["id"] for row in self["rows"]], status="accepted", form=None)

    def picture(self, focus="", radius=1):
        return self.ask("picture", width=730, height=350, focus=focus, radius=radius)["svg"]

    def sides(self):
        """The text of each half of the picture."""
        return [text_of(f"<{half}") for half in self.picture().split('class="nv-pane"')[1:]]

    def table(self):
        """The text of each row, by its form."""
        return {row["form"]: text_of(row["badges"] + row["cells"]) for row in self.ask("forms")["rows"]}

    def set_inputs(self, **changes):
        return self.reply("set_inputs", **self.ask("inputs")["fields"] | changes)

    def measure(self, action="watch"):
        self.ask(action)
        self.finish_tasks()

    def hold_tasks(self):
        """Keep the background thread busy until the event that is returned is set."""
        release = threading.Event()
        self.inspector._controller.tasks.start("save", lambda job: release.wait(120))
        return release

    def finish_tasks(self):
        for _ in range(2):  # A task may queue one more, as the measurement before a save does.
            self.inspector._controller.tasks._pool.submit(lambda: None).result(300)
