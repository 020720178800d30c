"""Shows a study's progress: as a bar in a notebook or on a terminal, and as lines elsewhere."""

import html
import logging
import shutil
import sys
import time
from typing import Any, Self

SECONDS_BETWEEN_LINES = 5
BAR_WIDTH = 30
CLEAR_LINE = "\r\x1b[K"


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Progress:
    """Unless it is shown, only warnings are told, and those go to the `tenfold` logger."""

    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self.on_terminal = is_shown and not in_notebook() and sys.stderr.isatty()
        self.cell: Any = None
        self.last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self.on_terminal:
            print(end=CLEAR_LINE, file=sys.stderr, flush=True)

    def say(self, message: str, is_warning: bool = False) -> None:
        if self.is_shown:
            self.clear()
            # A notebook shows standard error in red.
            stream = sys.stdout if in_notebook() and not is_warning else sys.stderr
            print(f"warning: {message}" if is_warning else message, file=stream, flush=True)
        elif is_warning:
            logging.getLogger("tenfold").warning(message)

    def advance(self, done: int, total: int, note: str) -> None:
        line = f"{done} of {total} tasks done" + (f"; {note}" if done < total else "")
        if self.on_terminal:
            bar = ("#" * (BAR_WIDTH * done // max(total, 1))).ljust(BAR_WIDTH, ".")
            width = shutil.get_terminal_size().columns - 1
            print(end=CLEAR_LINE + f"{bar} {line}"[:width], file=sys.stderr, flush=True)
        elif self.is_shown and in_notebook():
            markup = f'<progress value="{done}" max="{total}"></progress> {html.escape(line)}'
            bundle = {"text/html": markup, "text/plain": line}
            if self.cell is None:
                self.cell = sys.modules["IPython"].display.display(bundle, raw=True, display_id=True)
            else:
                self.cell.update(bundle, raw=True)
        elif time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            self.say(line)
