"""A view on standard error that redraws itself in a terminal, and leaves nothing there when it ends."""

from abc import ABC, abstractmethod
from typing import Self

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from nodeproof.report.terminal.console import open_console
from nodeproof.support.text import printable


class LiveView(ABC):
    def __init__(self) -> None:
        self._console = open_console(stderr=True)
        self._spinner = Spinner("line")
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live = Live(console=self._console, transient=True, refresh_per_second=6, get_renderable=self._draw)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            self._live.stop()

    @abstractmethod
    def _lines(self) -> list[str]:
        """What to show now. This runs in Rich's own thread."""

    def _draw(self) -> Spinner:
        self._spinner.update(text=Text("\n".join(map(printable, self._lines()))))
        return self._spinner
