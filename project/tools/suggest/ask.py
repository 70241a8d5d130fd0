"""One round: from the labels so far to new rows in the table, and their contact sheet."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol, cast, runtime_checkable

import numpy as np
from torch import Tensor

from project.core.errors import require, some, together
from project.data.checks import warn_of_alike_names
from project.data.index import UNASSIGNED, Index
from project.data.module import DataModule
from project.data.sources.class_folders import UNLABELLED
from project.data.sources.source import TableSettings
from project.data.splits import TRAIN
from project.engine.config import Config
from project.engine.parts import build_parts
from project.tools.needs import as_data_module, as_task
from project.tools.suggest.features import embed, frozen
from project.tools.suggest.picks import pick
from project.tools.suggest.sheet import is_sheet, require_room, write_sheets
from project.tools.suggest.table import Worklist, can_be_listed, update_pool

log = logging.getLogger(__name__)


@runtime_checkable
class Photos(Protocol):
    tables: TableSettings
    white_level: int | None

    def pixels(self, row: int) -> Tensor: ...


class Known(NamedTuple):
    """An image that is labelled, or that has been asked for."""

    path: Path  # as `fit` spells it, since the cache knows it by that
    label: str
    trains: bool


def suggest(config: Config, inputs: Path, count: int, output: Path) -> None:
    """Append `count` of the images in `inputs` to `output`. Its labels count, with those of `data.root`."""
    config = frozen(config)
    model, module = build_parts(config)
    task, data = as_task(model, "suggest"), as_data_module(module, "suggest")
    require(isinstance(data, Photos), "suggest is for configs that classify images. Try --config strong.")
    if config["model"]["init_args"].get("pretrained") is False and not config["init_from"]:
        log.warning("This backbone has learned nothing, so its features say little. Try --config strong.")
    tables, white_level = cast(Photos, data).tables, cast(Photos, data).white_level
    table = Worklist(output, tables)
    require_room(output, count + sum(not entry.label for entry in table.entries))
    if table.lost:
        log.warning(f"{output}: these rows name no file, so they do not count: {some(table.lost)}.")

    elsewhere = dict(_labelled(data, output))
    known = elsewhere | {
        real: Known(entry.path, entry.label, entry.trains)
        for entry in sorted(table.entries, key=lambda entry: bool(entry.label))
        if (real := os.path.realpath(entry.path)) not in elsewhere or entry.label
    }
    new = [path for real, path in _candidates(data, inputs).items() if real not in known]
    require(new, f"Each of the images in {inputs} is labelled or listed already.")
    others = list(known.values())
    paths = [*new, *(other.path for other in others)]
    rows, features = embed(config, task, data, Index.of(inputs, list(map(str, paths))))
    free = np.flatnonzero(rows < len(new))
    require(len(free), f"None of the new images in {inputs} can be read.")
    labels = {
        place: other.label if data.label_kind == "class" else ""
        for place, row in enumerate(rows.tolist())
        if row >= len(new) and (other := others[row - len(new)]).trains
    }
    seed = config["seed_everything"] or 0
    picks = pick(features, free, labels, count, seed)
    require(picks, f"All new images in {inputs} are copies of some that are labelled or listed.")

    # Read anew: the user may have saved it while the features were worked out.
    Worklist(output, tables).append([(paths[rows[row]], guess, chance) for row, guess, chance in picks])
    entries = Worklist(output, tables).entries
    update_pool(output, entries, [paths[row] for row in np.random.default_rng(seed).permutation(rows[free])])
    waiting = [entry for entry in entries if not entry.label]
    kind = "doubtful" if picks[0].guess else "typical"
    log.info(f"Added {len(picks):,} {kind} images to {output}, out of {len(free):,}.")
    if counts := Counter(filter(None, labels.values())):
        log.info(f"Labels so far: {some([f'{name} {n:,}' for name, n in sorted(counts.items())], 12)}.")
    warn_of_alike_names(list(counts))
    sheets = some(write_sheets(output, waiting, white_level))
    log.info(f"{len(waiting):,} rows wait for a label. The contact sheet shows them by row number: {sheets}")
    if data.label_kind == "tags":
        log.warning("Fill in every row before you train: an empty cell means that an image has no tags.")
    if any(other.trains and known[real] is other for real, other in elsewhere.items()):
        log.info(f"The table lacks the labels of {data.root}. To train on both, list them in one table.")


def _labelled(data: DataModule, output: Path) -> Iterator[tuple[str, Known]]:
    """The samples of the data module's roots, by their real paths."""
    for root, key in ((data.root, "data.root"), (data.val_root, "data.val_root")):
        if not root or os.path.realpath(root) == os.path.realpath(output):
            continue
        require(root.exists(), f"{key}: there is no file or folder {root}.")
        with together():
            index = data.as_kind(data.read(root))
        trains = np.isin(index.splits, (UNASSIGNED, TRAIN)) & (root is data.root)
        # Of a `val_root` that declares its splits, `fit` takes only the validation samples.
        rows = index.rows("val") if root is data.val_root and len(index.rows("val")) else range(len(index))
        for row in rows:
            if not UNLABELLED.fullmatch(label := index.label(row)) or root.is_file():
                path = _file(index, row)
                yield os.path.realpath(path), Known(path, label, bool(trains[row]))


def _candidates(data: DataModule, inputs: Path) -> dict[str, Path]:
    """By their real paths. The contact sheets of any round are not among them."""
    index = data.read_inputs(inputs)
    paths = [_file(index, row) for row in range(len(index))]
    if odd := [path for path in paths if not can_be_listed(path)]:
        log.warning(f"These are skipped, since a table cannot hold their names: {some(odd, 3)}.")
    return {os.path.realpath(path): path for path in paths if can_be_listed(path) and not is_sheet(path)}


def _file(index: Index, row: int) -> Path:
    require(
        index.columns.keys() <= {"written"},
        f"{index.roots[0]}: suggest needs each image as a file of its own. Unpack them into a folder.",
    )
    return Path(os.path.abspath(index.path(row)))
