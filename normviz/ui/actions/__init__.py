"""What the browser can ask of the inspector. Each request gets one reply: a result or an error.

An action is a function `do_<name>` of one of these modules, and static/protocol.d.ts lists them all.
"""

from contextlib import nullcontext
from typing import Any

from normviz.files.damage import blaming
from normviz.ui.actions import converting, deciding, files, mapping, measuring, mixing, settings, viewing
from normviz.ui.actions.request import Request, WithBuffers
from normviz.ui.controller import Controller
from normviz.ui.tasks import describe

ACTIONS = {
    name.removeprefix("do_"): function
    for module in (converting, deciding, files, mapping, measuring, mixing, settings, viewing)
    for name, function in vars(module).items()
    if name.startswith("do_")
}


def answer(
    controller: Controller, message: dict[str, Any], buffers: list[memoryview]
) -> tuple[dict[str, Any], list[bytes]]:
    reply: dict[str, Any] = {}
    attachments = []
    try:
        if message["isCommand"]:  # A new command clears the notice about the previous one.
            controller.tell("")
        request = Request(controller, **message["subject"], data=b"".join(buffers), is_behind=controller.catch_up())
        with blaming(controller.document.review.snapshot().source.proto) if controller.is_open else nullcontext():
            result = ACTIONS[message["action"]](request, **message["arguments"])
        reply["result"], attachments = result if isinstance(result, WithBuffers) else (result, [])
    except Exception as error:
        reply["error"] = describe(error)
    return reply | {"revision": controller.revision}, attachments
