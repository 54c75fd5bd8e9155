"""The base class of the inspector and of the diff viewer."""

from typing import Any

import anywidget
import traitlets
from IPython.display import HTML, DisplayHandle, display

from normviz.ui import frontend


class Widget(anywidget.AnyWidget):
    """A widget with the shared styles and traits, displayed beside a *still*: static HTML for saved notebooks."""

    _css = frontend.styles()

    # static/protocol.d.ts says what each trait holds.
    _measured = traitlets.Int(0).tag(sync=True)
    _task = traitlets.Dict({"message": "", "pending": []}).tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)

    def __init__(self) -> None:
        self._stills: list[DisplayHandle] = []
        super().__init__()

    def _still(self) -> str:
        """The static HTML that a saved notebook shows in place of the widget."""
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        """Display the widget, and then its still as a separate output.

        A widget without a kernel hides any picture in its own output.
        """
        bundle = super()._repr_mimebundle_()
        if bundle:
            display(bundle[0], metadata=bundle[1], raw=True)
            self._stills.append(display(HTML(self._still()), display_id=True))

    def _update_stills(self, html: str) -> None:
        for handle in filter(None, self._stills):
            handle.update(HTML(html))

    def _publish(self, state: dict[str, Any]) -> None:
        """Set these traits, so that all of them reach the browser in one message."""
        with self.hold_sync():
            for name, value in state.items():
                self.set_trait(name if name == "selected" else f"_{name}", value)
