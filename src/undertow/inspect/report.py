"""The report of `explain`."""

from __future__ import annotations

import os
from pathlib import Path

from undertow.inspect import text, viewer
from undertow.inspect.results import Results


class Report(Results):
    """It is filled in when the `with` block ends. Print it, `save` it, or end a notebook cell with it."""

    def text(self, everything: bool = False) -> str:
        """The report as `print` shows it, or with `everything`, every line, block and kernel."""
        return text.written(self, everything)

    def html(self) -> str:
        """The viewer, as one page that needs nothing else. It holds the lines that ran and a few around them."""
        return viewer.page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the viewer to a file."""
        Path(path).write_text(self.html(), "utf-8")

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return viewer.framed(self)
