"""The layout of GTEA, 50Salads and Breakfast as Farha and Gall (2019) publish them: a label for each step."""

import logging
from itertools import groupby
from pathlib import Path

import numpy as np

from project.core.errors import complain, require, some
from project.core.files import read_text
from project.core.text import natural_order, plain_label
from project.data.index import Index
from project.data.sources.source import Source
from project.tasks.video.features import read_features
from project.tasks.video.labels import Span, index_of_spans

log = logging.getLogger(__name__)
MAX_BYTES = 1 << 28


class StepLabelFiles(Source):
    """`features/X.npy` and `groundTruth/X.txt`, perhaps with `mapping.txt` and `splits/`.

    The root is their folder, or one of its bundles to choose a split other than the first.
    """

    found_transposed = False  # whether the arrays that were read are (width, steps)

    def __init__(self, fps: float | None = None) -> None:
        self.fps = fps

    def recognises(self, root: Path) -> bool:
        return all((_home(root) / name).is_dir() for name in ("features", "groundTruth"))

    def read(self, root: Path) -> Index:
        home, splits = _home(root), _splits(root)
        require(self.fps, f"{home} has a label for each step. Set data.fps to the steps in a second.")
        stems = list(splits) or [path.stem for path in (home / "groundTruth").glob("[!.]*.txt")]
        mapping = _lines(home / "mapping.txt") if (home / "mapping.txt").exists() else []
        names = dict((line.split(None, 1) * 2)[:2] for line in mapping if line)
        labels, shapes = {}, {}
        for stem in sorted(stems, key=natural_order):
            lines = _lines(file := home / "groundTruth" / f"{stem}.txt")
            if "" in lines:
                complain(f"{file}: line {lines.index('') + 1} is empty. Give each step a label.")
            labels[stem] = [line if line in names.values() else names.get(line, line) for line in lines]
            if names and (unknown := sorted(set(labels[stem]) - set(names.values()))):
                complain(f"{file} has labels that mapping.txt lacks: {some(unknown)}. Add them there.")
            shapes[stem] = read_features(home / "features" / f"{stem}.npy").shape
        require(labels, f"{home / 'groundTruth'} holds no .txt files.")
        misses = np.abs([np.subtract(shapes[stem], len(own)) for stem, own in labels.items()])
        self.found_transposed = bool(misses[:, 1].sum() <= misses[:, 0].sum())
        for (stem, own), miss in zip(labels.items(), misses[:, int(self.found_transposed)], strict=True):
            if not own or miss > 1 + len(own) // 100:
                complain(
                    f"{home}: {stem} has {len(own):,} labels and features of shape {shapes[stem]}. "
                    "Give it one label for each step."
                )
        spans = {f"features/{stem}.npy": _spans(own, self.fps or 1) for stem, own in labels.items() if own}
        declared = [splits.get(Path(name).stem) for name in spans]
        axes = "(width, steps)" if self.found_transposed else "(steps, width)"
        log.info(f"{home}: features are {axes}, with a label for each step, and {self.fps:g} steps a second.")
        return index_of_spans(home, spans, declared, None, list(names.values()))


def _home(root: Path) -> Path:
    return root.parent.parent if root.suffix == ".bundle" else root


def _lines(path: Path) -> list[str]:
    return [plain_label(line).strip() for line in read_text(path, MAX_BYTES).rstrip().splitlines()]


def _splits(root: Path) -> dict[str, str]:
    """The split of each video that the chosen bundles list."""
    folder = _home(root) / "splits"
    bundles = (
        [root] if root.is_file() else sorted(folder.glob("[!.]*.bundle"), key=lambda p: natural_order(p.name))
    )
    fold = bundles[0].name.partition(".")[2] if bundles else ""
    found = {
        split: path for split in ("train", "val", "test") if (path := folder / f"{split}.{fold}").is_file()
    }
    require(
        not bundles or "train" in found, f"{folder} needs bundles with names such as train.split1.bundle."
    )
    if found:
        log.info(f"Reading {some([path.name for path in found.values()])}. Another bundle can be data.root.")
    splits: dict[str, str] = {}
    for split, path in found.items():
        for line in filter(None, _lines(path)):
            stem = Path(line).name.removesuffix(".txt")
            if splits.setdefault(stem, split) != split:
                complain(f"{path}: {line} is in the {splits[stem]} bundle too. Remove it from one.")
    return splits


def _spans(labels: list[str], fps: float) -> list[Span]:
    spans, start = [], 0
    for label, run in groupby(labels):
        end = start + len(list(run))
        spans.append(Span(start / fps, end / fps, label))
        start = end
    return [span for span in spans if span.label]
