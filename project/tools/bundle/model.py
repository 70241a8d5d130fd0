"""The ONNX model with its preprocessing: from an image to a row of predictions."""

import json
import math
import re
from pathlib import Path
from typing import IO, cast

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from project.tools.bundle.masks import segment
from project.tools.bundle.pixels import MAX_PIXELS, Pixels, Preprocessing, read, resize, view

BESIDE = Path(__file__).with_name("model.onnx")
Row = dict[str, str | float | Image.Image | None]


class About(Preprocessing):
    """The ONNX file's metadata."""

    label_kind: str  # `class`, `tags` or `numbers`
    classes: list[str]
    dense: bool  # a mask, with a class for each pixel
    columns: list[str]  # the headings of tags or numbers
    tag_separator: str
    least_familiar: float  # below this, an image gets no label
    why_no_familiarity: str | None
    tile: int | None
    mask_pixels: list[int] | list[list[int]]  # what a mask holds for each class
    mask_type: str
    mask_palette: list[int] | None


class Model:
    """`Model()("photo.jpg")` gives `{"label": ..., "confidence": ...}`. Threads may share one."""

    def __init__(self, path: str | Path = BESIDE) -> None:
        options = onnxruntime.SessionOptions()
        options.enable_mem_pattern = False  # it would keep a plan for every size of input that it has met
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        notes = self.session.get_modelmeta().custom_metadata_map
        self.about = cast(About, {key: json.loads(text) for key, text in notes.items()})
        if not self.about["why_no_familiarity"]:
            with np.load(Path(path).with_name("familiarity.npz")) as stored:
                self.references, self.distances = _unit(stored["references"]), stored["distances"]

    def check_options(self, top_k: int, unknown: bool) -> None:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}.")
        if unknown and (reason := self.about["why_no_familiarity"]):
            raise ValueError(reason)

    def __call__(
        self,
        file: str | Path | IO[bytes],
        top_k: int = 1,
        unknown: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> Row:
        """A bad image raises `UnreadableError`."""
        self.check_options(top_k, unknown)
        if isinstance(file, str | Path):
            with open(file, "rb") as opened:
                return self(opened, top_k, unknown, max_pixels)
        image = read(file, self.about["white_level"], max_pixels)
        if self.about["dense"]:
            return {"mask": self._mask(image)}
        logits, *features = self._run(view(image, self.about))
        row = self._row(logits.astype(np.float64), top_k)
        return self._with_familiarity(row, features[0]) if unknown else row

    def _run(self, pixels: Pixels) -> list[NDArray[np.float32]]:
        batch = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])
        return [output[0] for output in self.session.run(None, {"input": batch})]

    def _row(self, logits: NDArray[np.float64], top_k: int) -> Row:
        names, columns = self.about["classes"], self.about["columns"]
        if self.about["label_kind"] == "numbers":
            return dict(zip(columns, map(self._cell, logits), strict=True))
        if self.about["label_kind"] == "tags":  # calibrated thresholds are part of the logits
            label = self.about["tag_separator"].join(names[tag] for tag in np.flatnonzero(logits > 0))
            chances = np.exp(-np.logaddexp(0, -logits))
            return {"label": label, **dict(zip(columns, map(self._cell, chances), strict=True))}
        chances, row = np.exp(logits - np.logaddexp.reduce(logits)), Row()
        for place, best in enumerate(np.argsort(-logits, kind="stable")[:top_k], start=1):
            suffix = f"_{place}" if place > 1 else ""
            row |= {f"label{suffix}": names[best], f"confidence{suffix}": self._cell(chances[best])}
        return row

    def _with_familiarity(self, row: Row, features: NDArray[np.float32]) -> Row:
        """The share of ordinary images that lie farther from the training images than this one."""
        share = (self.distances > 1 - (self.references @ _unit(features)).max()).mean()
        labels = {"class": r"label(_\d+)?", "tags": "label"}.get(self.about["label_kind"])
        if labels and share < self.about["least_familiar"]:
            row = {name: "" if re.fullmatch(labels, name) else cell for name, cell in row.items()}
        column = "familiarity"
        while column in row:  # a tag or a number has that name
            column += "_"
        return row | {column: self._cell(share)}

    def _cell(self, value: NDArray[np.floating] | float) -> float | None:
        """With the digits that mean something. JSON has no NaN."""
        text = f"{value:.6f}" if self.about["label_kind"] == "class" else str(np.float32(value))
        return float(text) if math.isfinite(value) else None

    def _mask(self, image: Image.Image) -> Image.Image:
        """It spells each class as the training masks did."""
        about, pixels = self.about, np.asarray(image)
        pixels = resize(pixels, about["input_size"]) if about["input_size"] else pixels
        labels = segment(lambda part: self._run(part)[0], pixels, about["tile"], (image.height, image.width))
        mask = Image.fromarray(np.array(about["mask_pixels"], about["mask_type"])[labels])
        if about["mask_palette"]:
            mask.putpalette(about["mask_palette"])
        return mask


def _unit(vectors: NDArray[np.floating]) -> NDArray[np.float64]:
    exact = vectors.astype(np.float64)
    return exact / np.linalg.norm(exact, axis=-1, keepdims=True).clip(1e-12)
