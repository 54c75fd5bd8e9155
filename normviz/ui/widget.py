"""What the inspector and the viewer of a diff share: the styles, the line to the browser, and a still beside them."""

from typing import Any

import anywidget
import traitlets
from IPython.display import HTML, DisplayHandle, display

from normviz.ui import frontend


class Widget(anywidget.AnyWidget):
    _css = frontend.styles()

    # static/protocol.d.ts says what each holds.
    _measured = traitlets.Int(0).tag(sync=True)
    _task = traitlets.Dict({"message": "", "pending": []}).tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)

    def __init__(self) -> None:
        self._stills: list[DisplayHandle] = []
        super().__init__()

    def _still(self) -> str:
        """What a saved notebook shows in its place."""
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        """A dead widget hides any picture in its own output, so the still gets an output of its own."""
        bundle = super()._repr_mimebundle_()
        if bundle:
            display(bundle[0], metadata=bundle[1], raw=True)  # type: ignore[no-untyped-call]
            self._stills.append(display(HTML(self._still()), display_id=True))  # type: ignore[no-untyped-call]

    def _update_stills(self, html: str) -> None:
        for handle in filter(None, self._stills):
            handle.update(HTML(html))  # type: ignore[no-untyped-call]

    def _publish(self, state: dict[str, Any]) -> None:
        """All of it reaches the browser in one message."""
        with self.hold_sync():
            for name, value in state.items():
                self.set_trait(name if name == "selected" else f"_{name}", value)
