"""Drive the inspector as its browser side would, through its traits and its messages."""

import threading

import normviz


class Browser:
    def __init__(self, source=None, **options):
        self.inspector = normviz.inspect(source, **options)
        self._replies = []
        self.inspector.send = lambda reply, buffers: self._replies.append((reply, buffers))

    def __getitem__(self, trait):
        return self.inspector.get_state()[trait if trait == "selected" else f"_{trait}"]

    def select(self, key):
        self.inspector.set_state({"selected": key})

    def reply(self, action, buffers=(), **arguments):
        self.inspector._handle_custom_msg({"request": "r", "action": action, "arguments": arguments}, list(buffers))
        reply, self.buffers = self._replies.pop()
        return reply

    def ask(self, action, **arguments):
        reply = self.reply(action, **arguments)
        assert "error" not in reply, reply
        return reply["result"]

    def hold_tasks(self):
        """Keep the background thread busy until the event that is returned is set."""
        release = threading.Event()
        self.inspector._controller.tasks.start(lambda job: release.wait(120), cancellable=False)
        return release

    def finish_tasks(self):
        self.inspector._controller.tasks._pool.submit(lambda: None).result(300)
