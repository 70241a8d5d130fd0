"""Matplotlib figures that need no display, and in which users' text is only text."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from project.core.palette import class_colours
from project.core.text import printable

FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Arial Unicode MS", "Noto Sans")


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)]


@cache
def _glyphs() -> set[int]:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _fonts())
    return {code for file in files for code in font_manager.get_font(file).get_charmap()}


@contextmanager
def new_figure(width: float, height: float, layout: Any = "constrained") -> Iterator[Figure]:
    """Draw the figure, and turn it into a picture, within this block."""
    style: Any = {"text.parse_math": False, "font.size": 9, "font.family": _fonts()}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield Figure((width, height), dpi=100, layout=layout)


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def caption(name: str, limit: int = 24) -> str:
    """A name that fits. Letters that no installed font has are spelled out, not drawn as equal boxes."""
    name = name if len(name) <= limit else f"{name[: limit - 9]}…{name[-8:]}"
    return "".join(char if ord(char) in _glyphs() else ascii(char)[1:-1] for char in printable(name))


def show_pixels(axes: Any, pixels: Any, title: str = "") -> None:
    """Show (C, H, W) pixels. Data that is not uint8 RGB is shown by its first channel."""
    pixels = np.asarray(pixels)
    is_photo = pixels.dtype == np.uint8 and len(pixels) == 3
    axes.imshow(pixels.transpose(1, 2, 0) if is_photo else pixels[0], cmap="gray")
    axes.set_title(title, fontsize=9)
    axes.set_axis_off()


def image_grid(images: list[Any], titles: list[str], columns: int = 3, if_empty: str = "") -> bytes:
    """Small, so that its titles can still be read in one of TensorBoard's cards."""
    rows = max(math.ceil(len(images) / columns), 1)
    above = 0.1 + 0.16 * max((len(title.splitlines()) for title in titles), default=1)  # inches for a title
    height = rows * (1.2 + above)
    with new_figure(1.4 * columns, height, layout=None) as figure:
        figure.subplots_adjust(0.01, 0.01, 0.99, 1 - above / height, wspace=0.05, hspace=above / 1.2)
        for place, (image, title) in enumerate(zip(images, titles, strict=True), start=1):
            show_pixels(figure.add_subplot(rows, columns, place), image, title)
        if not images:
            figure.text(0.5, 0.5, if_empty, ha="center", fontsize=14)
        return to_png(figure)


def add_legend(figure: Figure, classes: list[str], shown: Any) -> None:
    from matplotlib.patches import Patch

    colours = class_colours(len(classes)) / 255
    numbers = [number for number in np.unique(shown).tolist() if number >= 0][:30]
    patches = [Patch(color=colours[number]) for number in numbers]
    figure.legend(
        patches, [caption(classes[n]) for n in numbers], loc="outside lower center", ncols=6, frameon=False
    )
