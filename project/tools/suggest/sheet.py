"""Contact sheets: the images that wait for a label, each under the number of its row."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from project.callbacks.figures import caption
from project.core.errors import UnreadableError, require
from project.core.files import open_content, write_atomically, writing
from project.data.images import open_image
from project.tools.suggest.table import Entry

SIDE, GAP, HEADING = 224, 8, 44  # pixels
COLUMNS, PAGE = 5, 50
MARK = ("Software", "suggest")  # tells our sheets from the user's own images


def is_sheet(path: Path) -> bool:
    if path.suffix == ".png":
        with suppress(OSError), open_content(path) as file:
            return "\0".join(MARK).encode() in file.read(100)  # the note follows the PNG's header
    return False


def sheet_paths(table: Path) -> Iterator[Path]:
    return (table.with_suffix(".png" if page == 1 else f".{page}.png") for page in count(1))


def require_room(table: Path, images: int) -> None:
    for _, path in zip(range(0, images, PAGE), sheet_paths(table), strict=False):
        require(
            not path.exists() or is_sheet(path),
            f"The contact sheet would overwrite {path}. Move that file, or name another --output.",
        )


def write_sheets(table: Path, entries: Sequence[Entry], white_level: int | None) -> list[Path]:
    """Replace the table's sheets."""
    require_room(table, len(entries))
    paths, written, note = sheet_paths(table), [], PngInfo()
    note.add_text(*MARK)
    for start, path in zip(range(0, len(entries), PAGE), paths, strict=False):
        content = io.BytesIO()
        _draw(entries[start : start + PAGE], white_level).save(content, "PNG", pnginfo=note, compress_level=3)
        write_atomically(path, content.getvalue())
        written.append(path)
    for stale in takewhile(is_sheet, paths):
        with writing(stale):
            stale.unlink()
    return written


def _draw(entries: Sequence[Entry], white_level: int | None) -> Image.Image:
    width, height = SIDE + GAP, HEADING + SIDE + GAP
    size = GAP + width * min(len(entries), COLUMNS), GAP + height * math.ceil(len(entries) / COLUMNS)
    sheet = Image.new("RGB", size, "white")
    pen, face = ImageDraw.Draw(sheet), str(font_manager.findfont("DejaVu Sans"))
    large, small = (ImageFont.truetype(face, points) for points in (20, 12))
    for place, entry in enumerate(entries):
        left, top = GAP + width * (place % COLUMNS), GAP + height * (place // COLUMNS)
        tile = Image.new("RGB", (SIDE, HEADING), "white")  # it cuts off a long name
        words = ImageDraw.Draw(tile)
        words.text((0, 2), f"row {entry.number}", "black", large)
        words.text((0, 27), caption(entry.path.name, 30), "dimgray", small)
        sheet.paste(tile, (left, top))
        try:
            with open_image(entry.path, white_level=white_level) as opened:
                opened.image.draft(None, (SIDE, SIDE))  # a JPEG is decoded no larger than needed
                image = ImageOps.pad(opened.rgb(), (SIDE, SIDE), color="whitesmoke")
            sheet.paste(image, (left, top + HEADING))
        except UnreadableError:
            pen.text((left, top + HEADING), "cannot be read", "black", small)
    return sheet
