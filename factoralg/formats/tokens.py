"""Text files as whitespace-separated tokens, with errors that name the file and the line."""

from __future__ import annotations

import gzip
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from factoralg.errors import InvalidInput
from factoralg.runtime.jit import Array

MAX_FILE_CHARACTERS = 1 << 29
MAX_VARIABLES = 10_000_000
MAX_STATES = 1 << 24  # of one variable
MAX_ENTRIES = 1 << 27  # of all tables, and of all variables' states

OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".xz": lzma.open}


def read_text(path: Path) -> str:
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            pieces = list(islice(iter(lambda: file.read(1 << 20), ""), (MAX_FILE_CHARACTERS >> 20) + 1))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidInput(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InvalidInput(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if sum(map(len, pieces)) > MAX_FILE_CHARACTERS:
        raise InvalidInput(f"{path}: the file is longer than the limit of {MAX_FILE_CHARACTERS:,} characters.")
    return "".join(pieces)


class Tokens:
    """A cursor over a file's tokens. `#` starts a comment anywhere, and `c` at the start of a line."""

    def __init__(self, path: Path) -> None:
        self.path, self.position = path, 0
        self._text = re.sub(r"(?m)#.*|^[ \t]*[cC].*", "", read_text(path))
        self.words = self._text.split()

    @property
    def left(self) -> int:
        return len(self.words) - self.position

    def lines(self) -> Array:
        """The line of each token."""
        counts = [len(line.split()) for line in self._text.split("\n")]
        return np.repeat(np.arange(1, len(counts) + 1), counts)

    def error(self, cause: str, position: int | None = None) -> InvalidInput:
        """An error at a token; by default the one just read."""
        place = min(self.position - 1 if position is None else position, len(self.words) - 1)
        return InvalidInput(f"{self.path}, line {self.lines()[max(place, 0)] if self.words else 1}: {cause}.")

    def word(self, what: str) -> str:
        if not self.left:
            raise self.error(f"the file ends before {what}" if self.words else "the file is empty")
        self.position += 1
        return self.words[self.position - 1]

    def integer(self, what: str, least: int = 0, most: int = 1 << 62) -> int:
        word = self.word(what)
        if not (word.isascii() and word.isdigit() and len(word) < 30) and not re.fullmatch(
            r"[+-]?[0-9]{1,30}(\.0*)?", word
        ):
            raise self.error(f"{what} must be a whole number, not {word[:40]!r}")
        number = int(word.partition(".")[0])
        if not least <= number <= most:
            allowed = f"at least {least}" if most == 1 << 62 and number < least else f"between {least} and {most:,}"
            raise self.error(f"{what} is {number}, but must be {allowed}")
        return number

    def skip(self, count: int, what: str) -> None:
        if count > self.left:
            raise self.error(
                f"the file ends inside {what}: {count - self.left:,} more numbers are needed", len(self.words)
            )
        self.position += count

    def finish(self, after: str) -> None:
        if self.left:
            raise self.error(f"unexpected extra content after {after}, starting with {self.word('')[:40]!r}")

    def numbers(self, positions: Array, what: str) -> Array:
        """The tokens at these positions as floats. `what` is "weight", "log weight" or "coefficient"."""
        words = [self.words[i] for i in positions.tolist()]
        values = np.fromiter(map(_number, words), float, len(words))
        least = {"weight": 0.0, "log weight": -math.inf, "coefficient": -np.finfo(float).max}[what]
        for i in np.flatnonzero(~(values < math.inf) | (values < least))[:1]:
            if re.fullmatch(r"[+-]?\d*,\d+([eE][+-]?\d+)?", words[i]):
                cause = "has a decimal comma; write it with a point"
            else:
                cause = (
                    "is not a number"
                    if np.isnan(values[i])
                    else "is infinite"
                    if np.isinf(values[i])
                    else "is negative"
                )
            raise self.error(f"the {what} {words[i][:40]!r} {cause}", positions[i])
        # A weight that rounds to 0 would silently forbid its state.
        for i in np.flatnonzero(values < 1e-310).tolist() if what == "weight" else ():
            if len(words[i]) > 5 and re.match(r"[^eE]*[1-9]", words[i]):
                raise self.error(f"the weight {words[i][:40]} is too small for a float; use a .LG file", positions[i])
        return values


def joined(items: Iterable[object]) -> str:
    return " ".join(map(str, items))


def _number(word: str) -> float:
    try:
        return math.nan if "_" in word else float(word)
    except ValueError:
        return math.nan
