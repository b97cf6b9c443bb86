"""A workbook written as a stream of XML.

The raw data of 1,000 nodes is two million cells. XlsxWriter takes one call a cell, and over ten times as long as
this, which encodes rows of numbers whole. Text is always an inline string, which a spreadsheet never reads as a
formula.
"""

import math
import zipfile
from collections.abc import Iterable, Sequence
from html import escape
from typing import IO

import msgspec
import numpy as np
from numpy.typing import NDArray

from nodeproof.errors import InputError
from nodeproof.support.text import printable

MAX_COLUMNS = 16_384
MAX_ROWS = 1_048_576
_ANOTHER_FORMAT = "Choose another --output-file-format"
PERCENT, RED = 1, 2  # styles, which add up
_MAX_TEXT = 32_767
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATION = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_FORMATS = "".join(
    f'<xf numFmtId="{number}" fontId="{red}" fillId="{2 * red}" borderId="0" xfId="0" '
    'applyNumberFormat="1" applyFont="1" applyFill="1"/>'
    for red in (0, 1)
    for number in (0, 10)
)
_STYLES = (
    f'<styleSheet {_MAIN}><fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>'
    '<font><b/><sz val="11"/><color rgb="FF9C0006"/><name val="Calibri"/></font></fonts><fills count="3">'
    '<fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>'
    '<fill><patternFill patternType="solid"><fgColor rgb="FFFFC7CE"/></patternFill></fill></fills>'
    '<borders count="1"><border/></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
    f'<cellXfs count="4">{_FORMATS}</cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)


def cell(value: object, style: int = 0) -> bytes:
    if isinstance(value, bool):
        return b'<c t="b"><v>%d</v></c>' % value
    if isinstance(value, str):
        return f'<c t="inlineStr"><is><t>{escape(printable(value)[:_MAX_TEXT], quote=False)}</t></is></c>'.encode()
    if isinstance(value, int | float) and math.isfinite(value):
        return b'<c s="%d"><v>%r</v></c>' % (style, value)
    return b"<c/>"


def cells(values: Sequence[object]) -> bytes:
    if len(values) > MAX_COLUMNS:
        raise InputError(f"a workbook holds at most {MAX_COLUMNS:,} columns. {_ANOTHER_FORMAT}")
    return b"".join(map(cell, values))


def numbers(values: NDArray[np.float64]) -> bytes:
    joined = msgspec.json.encode(values.tolist())[1:-1].replace(b",", b"</v></c><c><v>")
    return (b"<c><v>%b</v></c>" % joined).replace(b"<v>null</v>", b"") if joined else b""


def write_workbook(file: IO[bytes], sheets: dict[str, Iterable[bytes]]) -> None:
    """Each sheet is its rows, made with `cell`, `cells` and `numbers`."""
    paths = [f"worksheets/sheet{number + 1}.xml" for number in range(len(sheets))]
    parts = [*((path, "worksheet") for path in paths), ("styles.xml", "styles")]
    types = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{_TYPE}.{kind}+xml"/>'
        for path, kind in [*parts, ("workbook.xml", "sheet.main")]
    )
    listed = "".join(f'<sheet name="{name}" sheetId="{n + 1}" r:id="rId{n + 1}"/>' for n, name in enumerate(sheets))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
            f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{types}</Types>',
        )
        archive.writestr("_rels/.rels", _relations([("xl/workbook.xml", "officeDocument")]))
        archive.writestr("xl/_rels/workbook.xml.rels", _relations(parts))
        archive.writestr(
            "xl/workbook.xml", f'<workbook {_MAIN} xmlns:r="{_RELATION}"><sheets>{listed}</sheets></workbook>'
        )
        archive.writestr("xl/styles.xml", _STYLES)
        for path, rows in zip(paths, sheets.values(), strict=True):
            with archive.open(f"xl/{path}", "w") as sheet:
                sheet.write(f"<worksheet {_MAIN}><sheetData>".encode())
                for number, row in enumerate(rows, start=1):
                    if number > MAX_ROWS:
                        raise InputError(f"a workbook holds at most {MAX_ROWS:,} rows. {_ANOTHER_FORMAT}")
                    sheet.write(b'<row r="%d">%b</row>' % (number, row))
                sheet.write(b"</sheetData></worksheet>")


def _relations(targets: list[tuple[str, str]]) -> str:
    links = "".join(
        f'<Relationship Id="rId{number + 1}" Type="{_RELATION}/{kind}" Target="{path}"/>'
        for number, (path, kind) in enumerate(targets)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{links}</Relationships>'
