"""TIFF files, which may hold more than one picture, bands that are no colours, or numbers of any type."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import TIFF, TiffFile, TiffPage, imwrite

from project.data.depth import (
    ALPHA,
    BLACK_IS_ZERO,
    GEO_KEYS_TAG,
    GREY,
    PLANES,
    REDUCED_OR_MASK,
    mend_byte_order,
)

NODATA_TAG = 42113


def open_tiff(file: IO[bytes], max_pixels: int) -> TiffImageFile:
    """Refuse a stack of pages or of bands, of which Pillow would show the first."""
    file.seek(0)
    with _parsing():
        tiff = TiffFile(file, name="image", is_lsm=False, is_ndpi=False, is_scanimage=False)
        page, *others = _pages(tiff)
        # A thumbnail, or a level of a pyramid, is not always flagged, but it is small.
        area = _area(page)
        large = [other for other in others if 2 * _area(other) > area]
    if area > max_pixels:
        raise Image.DecompressionBombError
    if more := sum(not other.subfiletype & REDUCED_OR_MASK for other in large):
        raise ValueError(f"it has {more + 1} pages. Save one page, or three as the bands of an RGB image")
    bands, is_grey = page.samplesperpixel, page.tags.valueof(Tag.PhotometricInterpretation) in GREY
    is_picture = bands == 1 or not is_grey or page.extrasamples in ALPHA
    if is_picture and (image := _decoder(file, page)):
        return image
    if bands == 1:
        raise ValueError("it is damaged, or its kind of TIFF is not supported")
    raise ValueError(
        f"it has {bands} bands of {page.bitspersample} bits, which are not plain RGB. "
        "Save one band as a grey image, or three as an RGB image, of 8 or 16 bits"
    )


def _pages(tiff: TiffFile) -> list[TiffPage]:
    """As far as their chain is sound: it may loop, or lead nowhere."""
    pages = {tiff.pages.first.offset: tiff.pages.first}
    with suppress(ValueError, IndexError, struct.error):
        while (page := tiff.pages[len(pages)].aspage()).offset not in pages:
            pages[page.offset] = page
    return list(pages.values())


def _decoder(file: IO[bytes], page: TiffPage) -> TiffImageFile | None:
    """Pillow comes first, because it has every usual compression."""
    is_one_plane = page.samplesperpixel == 1 and page.planarconfig == PLANES and page.compression == 1
    if is_one_plane or (page.parent.is_bigtiff and page.parent.byteorder == ">"):
        return _plain_copy(page)  # it would misread these
    file.seek(0)
    with suppress(SyntaxError):
        return mend_byte_order(TiffImageFile(file))
    return _plain_copy(page) if page.samplesperpixel == 1 else None


def _plain_copy(page: TiffPage) -> TiffImageFile | None:
    """Decoded by tifffile, and written in a form that Pillow reads."""
    bits, is_one_band = page.bitspersample, page.samplesperpixel == 1
    is_deep_grey = is_one_band and page.photometric in GREY and isinstance(bits, int) and bits > 8
    if page.dtype is None or page.dtype.kind not in "buif" or not (is_deep_grey or bits in (1, 8, 16)):
        return None
    notes = [tag for code in (Tag.Orientation, GEO_KEYS_TAG, NODATA_TAG) if (tag := page.tags.get(code))]
    copy = io.BytesIO()
    with _parsing():
        if page.compression not in TIFF.DECOMPRESSORS or page.predictor not in TIFF.UNPREDICTORS:
            raise NotImplementedError
        values = page.asarray()
        if values.dtype.kind == "f" and is_one_band:
            values = values.astype(np.float32)
        elif values.itemsize == 8:
            values = values.clip(-(2**31), 2**31 - 1).astype(np.int32)
        imwrite(
            copy,
            values,
            photometric=BLACK_IS_ZERO if is_deep_grey else page.photometric,
            planarconfig=None if is_one_band else page.planarconfig,
            extrasamples=page.extrasamples or None,
            colormap=page.colormap,
            extratags=[(tag.code, tag.dtype, tag.count, tag.value, False) for tag in notes],
        )
    copy.seek(0)
    with suppress(SyntaxError):
        image = TiffImageFile(copy)
        if is_deep_grey:  # what the values mean is still as the original declares
            image.tag_v2.update({Tag.BitsPerSample: bits, Tag.PhotometricInterpretation: page.photometric})
        return image
    return None


@contextmanager
def _parsing() -> Iterator[None]:
    """A damaged file makes tifffile and its codecs raise errors of many kinds."""
    try:
        yield
    except (NotImplementedError, ImportError) as error:
        raise ValueError("its kind of TIFF needs more codecs. Run: pip install imagecodecs") from error
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError("it is damaged, or its kind of TIFF is not supported") from error


def _area(page: TiffPage) -> int:
    return int(page.imagewidth) * int(page.imagelength)
