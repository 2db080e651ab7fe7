"""Columns of numbers from a CSV file, as programs and spreadsheets write them."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from mfnas_jax.errors import InputError

MAX_BYTES = 2**28
_HEADER_WITHIN = 20
_ABSENT = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}


@dataclass
class Sheet:
    """The wanted columns of a file, as text."""

    name: str
    columns: dict[str, list[str]]
    lines: list[int]  # each row's line in the file
    mark_column: str  # a column of fractions, which shows the file's decimal mark

    def error(self, row: int | np.integer, problem: str) -> InputError:
        return InputError(f"{self.name}, line {self.lines[row]}: {problem}")

    @cached_property
    def _marks(self) -> tuple[str, str]:
        """The decimal mark and the thousands mark."""
        return (
            (",", ".")
            if any("," in text for text in self.columns[self.mark_column])
            else (".", ",")
        )

    def numbers(self, column: str, percent: np.ndarray | None = None) -> np.ndarray:
        """A column as floats, NaN where it is empty or absent. `percent` rows are hundredths."""
        if column not in self.columns:
            return np.full(len(self.lines), np.nan)
        decimal, thousands = self._marks
        grouped = re.compile(rf"[1-9]\d{{0,2}}([{thousands}'\s]\d{{3}})+([{decimal}]\d*)?")
        values = []
        for row, text in enumerate(self.columns[column]):
            plain = text.removesuffix("%").rstrip()
            if grouped.fullmatch(plain):
                plain = re.sub(rf"[{thousands}'\s]", "", plain)
            plain = plain.replace(decimal, ".")
            if percent is not None and percent[row] and plain.lower() not in _ABSENT:
                # Moving the exponent gives the very float that the fraction's own digits would.
                digits, _, exponent = plain.lower().partition("e")
                plain = f"{digits}e{int(exponent or 0) - 2}"
            try:
                value = np.nan if plain.lower() in _ABSENT else float(plain)
            except ValueError:
                value = -1
            if value < 0 or value == np.inf:
                raise self.error(row, f"{column} is {text[:40]!r}, not a number from 0 up")
            values.append(value)
        return np.array(values)

    def integers(self, column: str) -> np.ndarray:
        values = self.numbers(column)
        for row in np.flatnonzero(values % 1 > 0)[:1]:
            raise self.error(row, f"{column} is {self.columns[column][row]!r}, not a whole number")
        return values


def read_sheet(path: Path, required: tuple[str, str], optional: Collection[str]) -> Sheet:
    """Find the header, under any title rows, and read the named columns below it."""
    text = io.StringIO(_read_text(path), newline="")
    top = list(islice(text, _HEADER_WITHIN))
    try:
        start, delimiter, header = _find_header(path, top, required)
        places = {name: header.index(name) for name in (*required, *optional) if name in header}
        for name in places:
            if header.count(name) > 1:
                raise InputError(f"{path} has two {name} columns")
        sheet = Sheet(str(path), {name: [] for name in places}, [], required[1])
        text.seek(0)
        rows = csv.reader(islice(text, start + 1, None), delimiter=delimiter, skipinitialspace=True)
        for row in rows:
            if not "".join(row).strip() or row[0].startswith("#"):
                continue
            if row[: len(header)] and _names(row[:1]) == header[:1] and _names(row) == header:
                continue  # files joined end to end repeat their header
            sheet.lines.append(start + 1 + rows.line_num)
            if "".join(row[len(header) :]).strip():
                raise sheet.error(-1, f"it has {len(row)} fields and the header has {len(header)}")
            for name, place in places.items():
                sheet.columns[name].append(row[place].strip() if place < len(row) else "")
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None
    if not sheet.lines:
        raise InputError(f"{path} has no rows below its header")
    return sheet


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES >> 20} MiB of text")
    # Every column that is read is ASCII, so other bytes can only be in columns that are ignored.
    return content.decode("utf-8-sig", errors="replace")


def _names(row: list[str]) -> list[str]:
    return ["_".join(re.findall(r"[a-z0-9]+", name.lower())) for name in row]


def _find_header(
    path: Path, lines: list[str], required: tuple[str, str]
) -> tuple[int, str, list[str]]:
    nearest: list[str] = []
    for number, line in enumerate(lines):
        for delimiter in ",;\t":
            header = _names(
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            )
            if set(required) <= set(header):
                return number, delimiter, header
            nearest = header if set(required) & set(header) else nearest
    if nearest:
        missing = next(name for name in required if name not in nearest)
        raise InputError(f"{path} has no {missing} column; it has {', '.join(nearest)[:200]}")
    raise InputError(f"{path} has no header with {' and '.join(required)}; save it as UTF-8 CSV")
