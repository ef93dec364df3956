"""Files of devices' positions, as spreadsheets, NumPy and people write them."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

Point = tuple[float, float, float]

MAX_COORDINATE_METRES = 1e7
MAX_POINTS = 100_000
MAX_OTHER_ROWS = 10_000  # titles and comments
MAX_BYTES = 20_000_000
MAX_LINES = 2**20 + 1  # a spreadsheet may save all its empty rows
MAX_LINE_CHARACTERS = 50_000
DELIMITERS = "\t;,| "
SAMPLE_LINES, SAMPLE_CHARACTERS = 40, 500
TOO_MANY = f"has more rows than the {MAX_POINTS:,} devices that there can be"

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
SPREADSHEET_ERROR = re.compile(r"#[\w/]+[!?]|#n/?[a-z]|##+")
_PLACE = r"(?:pos|position|coord|coordinate)"
AXIS = re.compile(
    rf"(?:{_PLACE}[-_. ]?)?(?P<axis>[xyz])(?:[-_. ]?{_PLACE})?"
    r"(?: ?(?:[(\[/]|in ) ?(?P<unit>[^\W\d]+) ?[)\]]?|[_ ](?P<suffix>[kcm]?m|ft|met[er]{2}s?))?"
)
METRES = (None, "m", "metre", "metres", "meter", "meters")
PADDED_QUOTE = re.compile(r'" +(?=[\t;,|]|$)')
HEADING_IN_WORDS = re.compile(r"[^\s,;]+(?: ?[(\[].*?[)\]])?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    """In lower case, and without the empty ones at the end."""
    width: int
    """With those."""

    @property
    def is_comment(self) -> bool:
        failed = len(self.cells) > 2 and SPREADSHEET_ERROR.fullmatch(self.cells[0])
        return self.cells[0].startswith(("#", "sep=")) and not failed


def read_positions(path: Path) -> list[Point]:
    """Read three columns, or those headed x, y and z. Raise `ValueError` with the cause."""
    lines = _read_lines(path)
    delimiter = _detect_delimiter(lines)
    try:
        rows = list(islice(_rows(lines, delimiter), MAX_POINTS + MAX_OTHER_ROWS + 1))
        if len(rows) > MAX_POINTS + MAX_OTHER_ROWS:
            raise ValueError(f"{path} {TOO_MANY}")
        coordinates = list(_coordinates(rows, delimiter))
        _check_decimal_marks(coordinates, delimiter)
        points = [_point(row) for row in coordinates]
    except _BadLine as error:
        raise ValueError(f"line {error.args[0]} of {path} {error.args[1]}") from None
    if len(points) > MAX_POINTS:
        raise ValueError(f"{path} {TOO_MANY}")
    if not points:
        raise ValueError(f"{path} holds no points")
    return points


class _BadLine(Exception):
    """Of a line's number and what is wrong with it."""


def _read_lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes")
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES)
    except OSError as error:
        raise ValueError(f"cannot read {path!s:.500}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8")
    if text.count("\n") > MAX_LINES:
        raise ValueError(f"{path} {TOO_MANY}")
    lines = text.split("\n")
    if max(map(len, lines)) > MAX_LINE_CHARACTERS:
        raise ValueError(f"{path} has a line of more than {MAX_LINE_CHARACTERS:,} characters")
    if sum(any(map(str.isdigit, line)) for line in lines) > MAX_POINTS + MAX_OTHER_ROWS:
        raise ValueError(f"{path} {TOO_MANY}")
    return lines


def _detect_delimiter(lines: list[str]) -> str:
    # Slow to import, and nodes get their points spelled out.
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    table = (line.strip(" ")[:SAMPLE_CHARACTERS] for line in lines if not line.startswith("#"))
    sample = "\n".join(islice(filter(None, table), SAMPLE_LINES))
    sample = re.sub(" +", " ", sample)  # padding would pass for many empty cells
    dialects = [SimpleDialect(delimiter, '"', "") for delimiter in DELIMITERS]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    lines = [*lines, ""]  # so that a quote left open on the last line also runs over its end
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader, line = read(lines), 1
    try:
        for cells in reader:
            # Text may follow a quote, but on a later line that quote was opening another cell.
            if reader.line_num > line:
                spanned = lines[line - 1 : reader.line_num]
                next(read((PADDED_QUOTE.sub('"', text) for text in spanned), strict=True))
            if "".join(cells).strip():
                plain = [unicodedata.normalize("NFKC", cell).strip().lower() for cell in cells]
                while plain and not plain[-1]:
                    plain.pop()
                yield Row(line, plain, len(cells))
            line = reader.line_num + 1
    except csv.Error:
        raise _BadLine(line, "has a quote that is not closed where its cell ends") from None


def _coordinates(rows: list[Row], delimiter: str) -> Iterator[Row]:
    """Each point's row, cut down to x, y and z."""
    header, columns = _find_header(rows[:MAX_OTHER_ROWS], delimiter)
    for row in rows:
        if header and row.line <= header.line:
            continue
        cells = row.cells
        if header:
            cells = [cells[column] if column < len(cells) else "" for column in columns]
        cells = [cell.replace("−", "-") for cell in cells]
        is_point = len(cells) == 3 and all(map(NUMBER.fullmatch, cells))
        if row.is_comment and not is_point:
            continue
        # A note may stand under an empty heading, but a number there has slipped.
        unheaded = row.cells[len(header.cells) :] if header else []
        if header and (len(row.cells) > header.width or any(map(NUMBER.fullmatch, unheaded))):
            raise _BadLine(
                row.line,
                f"has {len(row.cells)} cells, but the header has {len(header.cells)}. Decimal "
                "commas need semicolons between the cells",
            )
        if header and delimiter == " " and len(row.cells) < len(header.cells):
            raise _BadLine(row.line, "lacks a cell, and spaces do not show which")
        if not is_point:
            found = " | ".join(cells)
            advice = "" if header else ", or head their columns x, y and z"
            raise _BadLine(
                row.line,
                f"is not a point ({found:.80}): give three numbers without units or marks "
                f"between thousands{advice}",
            )
        yield Row(row.line, cells, 3)


def _find_header(rows: list[Row], delimiter: str) -> tuple[Row | None, list[int]]:
    """Titles may stand above it. `np.savetxt` writes it as a comment, with any delimiter."""
    start = next((index for index, row in enumerate(rows) if not row.is_comment), 0)
    for row in rows[start:]:
        header = _in_words(row) if delimiter == " " else row
        if not row.is_comment and (columns := _axis_columns(header)):
            return header, columns
    for row in reversed(rows[:start]):
        first, *rest = row.cells
        bare = Row(row.line, [first.lstrip("# "), *rest], row.width)
        # In `#,x,y,z` the mark heads a column, and a remark may well mention x, y and z.
        for header in (bare, _in_words(bare)):
            if len(header.cells) == len(rows[start].cells) and (columns := _axis_columns(header)):
                return header, columns
        if first == "#" and delimiter != " " and (columns := _axis_columns(row)):
            return row, columns
    return None, []


def _in_words(row: Row) -> Row:
    """Part headings at spaces too, but keep each unit with its own."""
    words = HEADING_IN_WORDS.findall(" ".join(row.cells))
    return Row(row.line, words, len(words))


def _axis_columns(row: Row) -> list[int]:
    headings = {i: match for i, cell in enumerate(row.cells) if (match := AXIS.fullmatch(cell))}
    if {match["axis"] for match in headings.values()} != set("xyz"):
        return []
    columns = []
    for axis in "xyz":
        named = [i for i, match in headings.items() if match["axis"] == axis]
        metric = [i for i in named if (headings[i]["unit"] or headings[i]["suffix"]) in METRES]
        best = [i for i in named if row.cells[i] == axis] or metric
        if not best:
            heading = row.cells[named[0]]
            raise _BadLine(row.line, f"has the heading {heading!r}, but positions are in metres")
        if len(best) > 1:
            raise _BadLine(row.line, f"has several columns for {axis}")
        columns += best
    return columns


def _check_decimal_marks(rows: list[Row], delimiter: str) -> None:
    """Either mark also groups thousands, so a file must leave no doubt which is which."""
    commas = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    if not commas:
        return
    line, cell = commas[0]
    if points := [(row.line, cell) for row in rows for cell in row.cells if "." in cell]:
        raise _BadLine(
            line,
            f"has {cell}, but line {points[0][0]} has {points[0][1]}. Use one decimal mark, and "
            "none between thousands",
        )
    if delimiter != ";" and all(MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        raise _BadLine(
            line, f"has {cell}, whose comma may mark decimals or thousands. Use decimal points"
        )


def _point(row: Row) -> Point:
    x, y, z = (float(cell.replace(",", ".")) for cell in row.cells)
    if max(abs(x), abs(y), abs(z)) > MAX_COORDINATE_METRES:
        raise _BadLine(row.line, f"must lie within {MAX_COORDINATE_METRES:g} metres")
    return x, y, z
