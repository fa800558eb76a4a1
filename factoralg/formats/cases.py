"""A CSV file of cases: a header of variables, and then a row for each case. A blank cell is unobserved."""

from __future__ import annotations

import csv
import lzma
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from factoralg.algebra.model import Model
from factoralg.errors import InvalidInput, nearest, unknown, warn
from factoralg.formats.tokens import OPENERS, error_at
from factoralg.network.shape import Name

# Columns that a note lists.
_NAMED = 5


class Case(NamedTuple):
    line: int
    evidence: dict[Name, Any]
    kept: list[str]


class _Spellings:
    """Finds a name or a label from its text, also as a spreadsheet rewrites it: true as TRUE, or 1.0 as 1."""

    def __init__(self, options: Sequence[Any]) -> None:
        self._exact, self._loose = (_unique(options, key) for key in (str, lambda option: _loosely(str(option))))

    def find(self, text: str) -> tuple[Any, ...]:
        """The one that it means, or none."""
        return self._exact.get(text) or self._loose.get(_loosely(text), ())


def _unique(options: Sequence[Any], key: Any) -> dict[Any, tuple[Any, ...]]:
    counts = Counter(keys := list(map(key, options)))
    return {own: (option,) for own, option in zip(keys, options) if counts[own] == 1}


def _loosely(text: str) -> Any:
    with suppress(ValueError, ZeroDivisionError):
        if "e" not in text.lower() and "/" not in text:  # an exponent could be enormous
            return Fraction(text)
    return text.strip().casefold()


def _records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it begins."""
    line = 1
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            for cells in (reader := csv.reader(file, skipinitialspace=True, strict=True)):
                yield line, cells
                line = reader.line_num + 1
    except UnicodeDecodeError:
        raise InvalidInput(f'{path}: this is not UTF-8 text. Save the file as "CSV UTF-8".') from None
    except csv.Error as error:
        raise error_at(path, line, f"this is not valid CSV: {error}") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InvalidInput(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()


class CaseFile:
    """The header is read at once, and the cases one by one. The text of the columns to `keep` goes with each case."""

    def __init__(self, path: Path, model: Model, keep: Sequence[str] = ()) -> None:
        self._path = path
        self._model = model
        self._records = _records(path)
        line, header = next((record for record in self._records if not _is_blank(record[1])), (1, []))
        self._width = len(header)
        try:
            self._columns = self._variables_in(header, keep)
            self._kept = [_column_of(name, header) for name in keep]
        except InvalidInput as error:
            raise error_at(path, line, error) from None
        self.variables = [name for _, name, _ in self._columns]

    def _variables_in(self, header: list[str], keep: Sequence[str]) -> list[tuple[int, Name, _Spellings]]:
        names, states = _Spellings(self._model.variables), self._model.states
        found = {column: name for column, text in enumerate(header) for name in names.find(text) if text.strip()}
        if not found:
            marks = [
                word
                for mark, word in ((";", "semicolons"), ("\t", "tabs"), ("\0", "UTF-16"))
                if mark in "".join(header)
            ]
            advice = f' It seems to have {marks[-1]}: save it as "CSV UTF-8", with commas.' if marks else ""
            raise InvalidInput(f"the first row must be a header that names variables, not {header[:3]}.{advice}")
        if (most := Counter(found.values()).most_common(1)[0])[1] > 1:
            raise InvalidInput(f"the variable {most[0]!r} has two columns")
        wanted = {"", *map(_loosely, keep)}
        others = [text for column, text in enumerate(header) if column not in found and _loosely(text) not in wanted]
        if others:
            listed = ", ".join(map(repr, others[:_NAMED])) + f" and {len(others) - _NAMED:,} more" * (
                len(others) > _NAMED
            )
            hint = nearest(others[0], [name for name in self._model.variables if name not in found.values()])
            warn(f"{self._path}: these columns are no variables, and are left out: {listed}.{hint}", UserWarning)
        return [(column, name, _Spellings(states[name])) for column, name in found.items()]

    def __iter__(self) -> Iterator[Case]:
        """Blank rows at the end are no cases, and nor is an empty line among several columns."""
        blanks = range(0)
        for line, cells in self._records:
            if not _is_blank(cells):
                yield from (Case(blank, {}, [""] * len(self._kept)) for blank in blanks)
                blanks = range(0)
                yield self._case(line, cells)
            elif len(cells) >= self._width or self._width == 1:
                blanks = range(line - len(blanks), line + 1)

    def _case(self, line: int, cells: list[str]) -> Case:
        if len(cells) < self._width or not _is_blank(cells[self._width :]):
            raise error_at(self._path, line, f"there are {len(cells)} cells, but the header has {self._width}")
        evidence = {}
        for column, name, labels in self._columns:
            if found := labels.find(text := cells[column]):
                [evidence[name]] = found
            elif text.strip():
                cause = unknown("state", text, self._model.states[name], f" of variable {name!r}")
                raise error_at(self._path, line, f"{cause} A cell that is unobserved must be blank")
        return Case(line, evidence, [cells[column] for column in self._kept])


def _column_of(name: str, header: list[str]) -> int:
    columns = [column for column, text in enumerate(header) if text == name]
    columns = columns or [column for column, text in enumerate(header) if _loosely(text) == _loosely(name)]
    if len(columns) > 1:
        raise InvalidInput(f"two columns are named {name!r}")
    if not columns:
        raise unknown("column", name, header)
    return columns[0]
