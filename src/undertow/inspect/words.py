"""Numbers, paths and the user's own text, as a report shows them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from undertow.ir import Source


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.0f} us"


def size(nbytes: float) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def times(count: int) -> str:
    return "once" if count == 1 else counted(count, "time")


def printable(text: str) -> str:
    """`text` with escapes for whatever could steer a terminal, or reorder what is shown."""
    text = text.expandtabs(4)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Places:
    """Names for lines. A file goes by the shortest end of its path that tells it from the others."""

    def __init__(self, files: Iterable[str]) -> None:
        parts = {file: PurePath(file).parts for file in files}
        ends = Counter(path[start:] for path in parts.values() for start in range(len(path)))
        self._names: dict[str, str] = {}
        for file, path in parts.items():
            unique = (path[start:] for start in reversed(range(len(path))) if ends[path[start:]] == 1)
            self._names[file] = str(PurePath(*next(unique, path)))

    def file(self, file: str) -> str:
        return printable(self._names.get(file) or PurePath(file).name)

    def line(self, source: Source) -> str:
        return f"{self.file(source.file)}:{source.line}" if source.line else "(no line)"

    def lines(self, sources: Iterable[Source]) -> str:
        """Such as "model.py:3-5,9 cell.py:12"."""
        spans: dict[str, list[list[int]]] = {}
        for file, line in sorted(set(sources)):
            own = spans.setdefault(file, [])
            if own and own[-1][1] == line - 1:
                own[-1][1] = line
            else:
                own.append([line, line])
        return " ".join(
            f"{self.file(file)}:{','.join(str(a) if a == b else f'{a}-{b}' for a, b in own)}"
            for file, own in spans.items()
        )
