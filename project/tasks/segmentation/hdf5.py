"""Fields of many channels in HDF5, one sample a file. The defaults are those of the climate benchmark."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from project.core.errors import UnreadableError, import_extra, require, require_range
from project.data.folders import (
    FileKind,
    entries,
    find_splits,
    subfolders,
    suffix_of,
    walk_splits,
    warn_of_others,
)
from project.data.index import Index, Rows
from project.data.store import Store, file_identity, make_key
from project.tasks.segmentation.mask_files import Mask
from project.tasks.segmentation.pairs import warn_of_unread
from project.tasks.segmentation.source import DenseSource

log = logging.getLogger(__name__)
STATS = "stats.h5"
MAX_VALUES = 2**31  # in one dataset


class HDF5Fields(DenseSource):
    """`root/[split/]*.h5`. Each channel is scaled by (x − min)/(max − min), from `stats.h5` or the data.

    Args:
        data_key: The dataset of fields.
        label_keys: Datasets of labels. Training draws one at each read, and evaluation takes the first.
            Unset, it is `labels_0` or else `labels`, beside the fields.
        channels: The numbers of the channels to use. Unset, all are.
        channels_last: Whether the fields are (H, W, C) or (C, H, W).
        max_samples: Take no more than this many files from each split folder.
        downsample: Divides the height and the width of what is trained on.
        downsample_by: `pool` averages blocks and draws one label from each; `crop` keeps the centre.
    """

    kind = FileKind("HDF5 files", frozenset({".h5", ".hdf5"}), except_names=frozenset({STATS}))
    surveyed = 200

    def __init__(
        self,
        data_key: str = "climate/data",
        label_keys: list[str] | None = None,
        channels: list[int] | None = None,
        channels_last: bool = True,
        max_samples: int | None = None,
        downsample: int = 1,
        downsample_by: Literal["pool", "crop"] = "pool",
    ) -> None:
        require_range("data.source.max_samples", max_samples, 1)
        require_range("data.source.downsample", downsample, 1)
        require_range("Each of data.source.channels", min(channels or [0]), 0)
        self.data_key, self.label_keys = data_key, label_keys
        self.group = data_key.rpartition("/")[0]
        self.channels, self.channels_last, self.max_samples = channels, channels_last, max_samples
        self.factor, self.pools = downsample, downsample_by == "pool"

    def recognises(self, root: Path) -> bool:
        folders = [folder for _, folder in find_splits(root)] if root.is_dir() else []
        names = [entry.name.lower() for folder in folders for entry in entries(folder)]
        return "images" not in names and any(suffix_of(name) in self.kind.suffixes for name in names)

    def read(self, root: Path) -> Index:
        import_extra("h5py", "hdf5", "Reading HDF5 files")
        require(root.is_dir(), f"{root} is no folder. HDF5 data is root/[split/]*.h5, one sample a file.")
        others: Counter[str] = Counter()
        found = dict(walk_splits(root, self.kind, others, self.max_samples))
        del others[".txt"]  # the class names
        warn_of_others(root, self.kind, others)
        warn_of_unread(root, subfolders(root))
        require(found, f"{root} holds no HDF5 files.")
        return Index.of(root, list(found), splits=list(found.values()))

    def load_input(self, index: Index, row: int) -> Tensor:
        with _opened(index.path(row)) as file:
            fields = _dataset(file, self.data_key, dimensions=3)
            fields = fields.transpose(2, 0, 1) if self.channels_last else fields
            if max(self.channels or [0]) >= len(fields):
                raise ValueError(f"it has {len(fields)} channels, too few for data.source.channels")
            fields = np.asarray(fields[self.channels] if self.channels else fields, np.float32)
            if not np.isfinite(fields).all():
                raise ValueError("it holds NaN or infinite values")
        return torch.from_numpy(fields)

    def load_mask(self, index: Index, row: int, training: bool = False, colours: bool = False) -> Mask:
        with _opened(index.path(row)) as file:
            usual = [f"{self.group}/labels_0", f"{self.group}/labels"]
            keys = self.label_keys or [key for key in usual if key in file][:1] or usual[:1]
            labels = _dataset(file, random.choice(keys) if training else keys[0], dimensions=2)
            if labels.dtype.kind == "f" and not (labels == labels.round()).all():
                raise ValueError("its labels are not whole numbers")
        return labels.astype(np.int32)

    def describe_input(self, index: Index, rows: Rows, cache_dir: Path) -> dict[str, Any]:
        root = index.roots[0]
        given = [path for folder in (root, index.path(rows[0]).parent) if (path := folder / STATS).is_file()]
        low, high = self._read_range(given[0]) if given else self._compute_range(index, rows, cache_dir)
        spread = np.where(high > low, high - low, 1)  # a constant channel becomes 0
        return {"channels": len(low), "mean": low.tolist(), "std": spread.tolist()}

    def _read_range(self, path: Path) -> NDArray[np.float64]:
        with _opened(path) as file:
            if f"{self.group}/stats" in file:  # a row for each channel: mean, max, min, deviation
                bounds = _dataset(file, f"{self.group}/stats", dimensions=2)[:, [2, 1]].T
            else:
                bounds = np.stack(
                    [_dataset(file, f"{self.group}/{end}").ravel() for end in ("minval", "maxval")]
                )
            return bounds[:, self.channels or slice(None)].astype(np.float64)

    def _compute_range(self, index: Index, rows: Rows, cache_dir: Path) -> NDArray[np.float64]:
        store = Store(cache_dir / "ranges", np.float64, self.data_key, self.channels, self.channels_last)
        keys = np.array([make_key(file_identity(index.path(row))) for row in rows], "S16")
        if len(missing := store.find(keys).missing):
            log.info(
                f"There is no {STATS}, so the ranges of {len(missing):,} training files are worked out, once."
            )

        def own_range(place: int) -> NDArray[np.float32] | None:
            try:
                return torch.stack(self.load_input(index, rows[place]).flatten(1).aminmax(dim=1)).numpy()
            except UnreadableError:  # it is reported when it is loaded
                return None

        entries = store.fill(keys, lambda places: map(own_range, places))
        found = [bounds for place in range(len(keys)) if (bounds := entries.get(place)) is not None]
        if not found:
            self.load_input(index, rows[0])  # raises, with the reason
        require(
            len({bounds.shape for bounds in found}) == 1, f"{index.roots[0]}: the files differ in channels."
        )
        return np.stack([np.min(found, axis=0)[0], np.max(found, axis=0)[1]])

    def downsample(self, image: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor | None]:
        factor, whole = self.factor, image.shape[1:]
        require(
            factor <= min(whole), f"data.source.downsample is {factor}, and a field is only {tuple(whole)}."
        )
        height, width = whole[0] // factor, whole[1] // factor
        if factor == 1 or (target is None and not self.pools):
            return image, target
        if target is None:
            return F.avg_pool2d(image, factor), None
        if self.pools:
            rows = torch.arange(height)[:, None] * factor + torch.randint(factor, (height, width))
            columns = torch.arange(width) * factor + torch.randint(factor, (height, width))
            return F.avg_pool2d(image, factor), target[rows, columns]
        top, left = (whole[0] - height) // 2, (whole[1] - width) // 2
        centre = (..., slice(top, top + height), slice(left, left + width))
        return image[centre], target[centre]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Opened for each read, so no handle is ever shared between workers."""
    try:
        with import_extra("h5py", "hdf5", "Reading HDF5 files").File(path, "r", locking=False) as file:
            yield file
    except (OSError, ValueError, IndexError) as error:
        raise UnreadableError(f"{path} cannot be read: {error}.") from error


def _dataset(file: Any, key: str, dimensions: int | None = None) -> NDArray[Any]:
    dataset = file.get(key)
    if not hasattr(dataset, "shape"):
        names: list[str] = []
        file.visit(names.append)
        raise ValueError(f"it has no dataset {key}, only {', '.join(names[:12])}. See data.source.data_key")
    if dataset.dtype.kind not in "biuf" or dataset.ndim != (dimensions or dataset.ndim) or not dataset.size:
        raise ValueError(
            f"{key} holds {dataset.dtype} of shape {dataset.shape}, not numbers in {dimensions} dimensions"
        )
    if dataset.size > MAX_VALUES:
        raise ValueError(f"{key} has more than {MAX_VALUES:,} values")
    return dataset[...]
