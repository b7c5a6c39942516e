"""Text tables as people save them: any usual separator, a title above the header, empty rows."""

import csv
import dataclasses
import itertools
import math
import pathlib
import re
from collections.abc import Iterator, Mapping

from ruda_jax.errors import UserError

_SEPARATORS = ",;\t| "
_LINES_ABOVE_HEADER = 50
_NUMBERS = re.compile(r"[\W_e]*\d[\W\de]*", re.IGNORECASE)


def read_lines(path: pathlib.Path) -> Iterator[str]:
    """The lines of a UTF-8 file, whatever its line ends, without a byte-order mark."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_fields(path: pathlib.Path) -> Iterator[tuple[str, list[str]]]:
    """For a file with no header: the place and the fields of each line that has any."""
    for number, line in enumerate(read_lines(path), 1):
        if fields := re.findall(r'[^\s;,"]+', line):
            yield f"{path}, line {number}", fields


def parse_number(text: str, where: str) -> float:
    """A finite number with a decimal point. `where` names its place in a `UserError`."""
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{where}: {text!r} is not a number. Correct or remove that row.")
    return value


def as_text(name: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    name = name.replace("\r", "\\r")  # It would start a new row.
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@'")) else name


@dataclasses.dataclass(frozen=True)
class Row:
    """One row. `where` names its file and line; `cells` has the text of the columns asked for."""

    where: str
    cells: dict[str, str]

    def number(self, column: str, *, largest: float = math.inf) -> float:
        """Reads a decimal point or comma. `1,234` is ambiguous unless 1234 is above `largest`."""
        text, where = self.cells[column], f"{self.where}, column {column}"
        grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text)
        if grouped and abs(int(text.replace(",", ""))) <= largest:
            raise UserError(
                f"{where}: the comma in {text!r} could mark thousands or decimals. "
                "Write it with a decimal point and no thousands separator."
            )
        return parse_number(text.replace(",", ".") if text.count(",") == 1 else text, where)

    def numbers(self, column: str, count: int) -> list[float]:
        """Reads a cell that lists several numbers, as `0.1,0.2`."""
        text, where = self.cells[column], f"{self.where}, column {column}"
        parts = re.split("[,;]", text)
        if len(parts) != count:
            raise UserError(f"{where}: expected {count} numbers with decimal points, got {text!r}.")
        return [parse_number(part, where) for part in parts]


class Table:
    """A table whose columns are found by name. Iterating reads its rows one at a time.

    Args:
      required: for each column, a regular expression for its heading. Headings are matched in
        lower case, with `_` for spaces and punctuation: `Yaw (deg)` is `yaw_deg`.
      optional: the same, for columns that may be absent.

    Attributes:
      headings: the heading, in that form, of each column that was found.
    """

    def __init__(
        self,
        path: pathlib.Path,
        required: Mapping[str, str],
        optional: Mapping[str, str] | None = None,
    ) -> None:
        self.path = path
        self._header_line, self._separator, self._header = _find_header(path, required)
        self.headings: dict[str, str] = {}
        for column, pattern in {**required, **(optional or {})}.items():
            matches = [heading for heading in self._header if re.fullmatch(pattern, heading)]
            if len(matches) > 1:
                raise UserError(
                    f"{path}: the columns {' and '.join(matches)} could each be the {column}. "
                    "Rename all but one."
                )
            if matches:
                self.headings[column] = matches[0]
        self._needed = [self._header.index(self.headings[column]) for column in required]

    def __iter__(self) -> Iterator[Row]:
        positions = {column: self._header.index(name) for column, name in self.headings.items()}
        lines = itertools.islice(read_lines(self.path), self._header_line, None)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        line = self._header_line + 1  # Where the next row starts.
        try:
            for cells in reader:
                where, line = f"{self.path}, line {line}", self._header_line + reader.line_num + 1
                if any(self._swallows_rows(*each) for each in enumerate(cells) if "\n" in each[1]):
                    raise UserError(
                        f"{where}: a quote is left open, and takes in the rows below. "
                        "Close or remove it."
                    )
                cells = _trimmed(cells)
                if not cells or _is_header(cells, self._header):
                    continue
                if len(cells) > len(self._header):
                    raise UserError(
                        f"{where} has {len(cells)} fields and the header has {len(self._header)}. "
                        f"Put quotes round values that contain {self._separator!r}."
                    )
                cells += [""] * (len(self._header) - len(cells))
                yield Row(where, {column: cells[at] for column, at in positions.items()})
        except csv.Error as error:
            raise UserError(f"{self.path}, line {line}: {error}. Is a quote left open?") from None

    def _swallows_rows(self, position: int, cell: str) -> bool:
        """Only a note may have several lines, and none of them with a number where rows have."""
        rows = [text.split(self._separator) for text in cell.strip().split("\n")[1:]]
        if (
            rows
            and position < len(self._header)
            and self._header[position] in self.headings.values()
        ):
            return True
        return any(
            len(row) > max(self._needed) and any(_NUMBERS.fullmatch(row[at]) for at in self._needed)
            for row in rows
        )


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower().replace("\N{DEGREE SIGN}", " deg")).strip("_")


def _is_header(cells: list[str], header: list[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return _heading(cells[0]) == header[0] and [_heading(cell) for cell in cells] == header


def _find_header(path: pathlib.Path, required: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The first line, and the separator, that give every required heading."""
    missing = list(required)
    for number, line in enumerate(itertools.islice(read_lines(path), _LINES_ABOVE_HEADER), 1):
        for separator in _SEPARATORS:
            text = line[: csv.field_size_limit()]
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            header = [_heading(cell) for cell in _trimmed(cells)]
            absent = [
                column
                for column, pattern in required.items()
                if not any(re.fullmatch(pattern, heading) for heading in header)
            ]
            if not absent:
                return number, separator, header
            missing = min(missing, absent, key=len)
    raise UserError(
        f"{path} has no column called {' or '.join(missing)}. "
        f"It needs a header line that names: {', '.join(required)}."
    )
