"""TIFF files, which may hold more than one picture, or bands that are no colours."""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

BIG_TIFF = 43  # the version whose header is twice as long
REDUCED_OR_MASK = 0b101  # flags of a page that only accompanies another
GREY = (0, 1)  # photometric interpretations
ALPHA = ((1,), (2,))  # extra samples


def open_tiff(file: IO[bytes]) -> TiffImageFile:
    """Refuse a stack of pages or of bands, of which Pillow would show the first."""
    first, *others = _pages(file)
    # A thumbnail, or a level of a pyramid, is not always flagged, but it is small.
    large = [page for page in others if 2 * _area(page) > _area(first)]
    if more := sum(not page.get(Tag.NewSubfileType, 0) & REDUCED_OR_MASK for page in large):
        raise ValueError(f"it has {more + 1} pages. Save one page, or three as the bands of an RGB image")
    bands = first.get(Tag.SamplesPerPixel, 1)
    is_grey = first.get(Tag.PhotometricInterpretation) in GREY
    if bands == 1 or not is_grey or first.get(Tag.ExtraSamples) in ALPHA:
        file.seek(0)
        with suppress(SyntaxError):
            return TiffImageFile(file)
    if bands == 1:
        raise ValueError("it is damaged, or its kind of TIFF is not supported")
    raise ValueError(
        f"it has {bands} bands of {first.get(Tag.BitsPerSample, [1])[0]} bits, which are not plain RGB. "
        "Save one band as a grey image, or three as an RGB image, of 8 or 16 bits"
    )


def _pages(file: IO[bytes]) -> Iterator[ImageFileDirectory_v2]:
    file.seek(0)
    header = file.read(16).ljust(16, b"\0")
    header = header if header[2] == BIG_TIFF else header[:8]
    offset, seen = ImageFileDirectory_v2(header).next, {0}
    while True:
        page = ImageFileDirectory_v2(header)
        file.seek(offset)
        page.load(file)
        yield page
        seen.add(offset)
        if (offset := page.next) in seen:
            return


def _area(page: ImageFileDirectory_v2) -> int:
    return page.get(Tag.ImageWidth, 0) * page.get(Tag.ImageLength, 0)
