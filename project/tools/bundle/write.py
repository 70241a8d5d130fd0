"""From a run to the files of a bundle."""

import logging
import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytorch_lightning as pl
import torch

from project import models
from project.callbacks.bars import BatchBar
from project.core import PACKAGE, PACKAGE_FOLDER
from project.core.checkpoint import data_state
from project.core.errors import UserError, import_extra, require
from project.core.exports import optional
from project.core.files import to_utf8
from project.core.protocols import Checkpoint
from project.core.text import tag_separator
from project.data.images import HEIC_SUFFIXES, IMAGES
from project.data.index import UNASSIGNED, Index, Rows
from project.data.module import DataModule
from project.data.record import Record, recorded_splits
from project.data.splits import TRAIN, VAL
from project.engine.load import Loaded
from project.models.objectives import headings
from project.models.task import Task
from project.tools.bundle.card import model_card
from project.tools.bundle.check import check_bundle, sample_files
from project.tools.export import export_onnx, metadata
from project.tools.needs import as_data_module, as_task

log = logging.getLogger(__name__)
HERE = Path(__file__).parent
SOURCES = [HERE / f"{name}.py" for name in ("predict", "serve", "model", "pixels", "masks")]
SOURCES.append(PACKAGE_FOLDER / "data/depth.py")
PLAIN = "Write the ONNX model alone, with --output in place of --bundle."


def write_bundle(folder: Path, loaded: Loaded, checkpoint: Checkpoint) -> str:
    """Fill an empty folder, and return a sentence on how closely the bundle agrees with `predict`."""
    task, data = as_task(loaded.model, "--bundle"), as_data_module(loaded.data, "--bundle")
    _require_images(task, data)
    import_extra("onnxruntime", "export", "Export")
    loaded.config["trainer"] |= {"devices": 1, "num_nodes": 1, "strategy": "auto"}
    notes = _outputs(task) | _write_familiarity(folder, task, checkpoint)
    layer = None if notes["why_no_familiarity"] else task.feature_layer or task.class_layer
    log.info("Converting the model to ONNX, which can take minutes for a transformer.")
    export_onnx(task, folder / "model.onnx", data, notes, layer)
    scores = _scores(loaded, task, data, checkpoint)
    with TemporaryDirectory() as scratch:
        files, real = sample_files(task, data, Path(scratch))
        _write_code(folder, with_heic=any(file.suffix.lower() in HEIC_SUFFIXES for file in files))
        gap = check_bundle(folder, loaded, checkpoint if layer else None, files, Path(scratch))
    agreement = f"On {real} of the run's images and {len(files) - real} generated ones, {gap}."
    card = model_card(task, loaded.config, checkpoint, metadata(task, data) | notes, scores, agreement)
    (folder / "README.md").write_bytes(to_utf8(card))
    return agreement


def _require_images(task: Task, data: DataModule) -> None:
    spec, example = task.data_spec, task.example_input()
    require(not (spec.window or task.input_spec.fps), f"A bundle takes images, not videos. {PLAIN}")
    require(spec.label_kind != "none", f"A bundle gives classes, tags, numbers or masks. {PLAIN}")
    kind = getattr(getattr(data, "source", None), "kind", IMAGES)
    takes_pixels = example is None or (example.ndim, example.dtype, example.shape[1]) == (4, torch.uint8, 3)
    require(
        takes_pixels and kind == IMAGES and (spec.dense or task.input_spec.size),
        f"A bundle takes RGB images, and this {type(task).__name__} takes other input. {PLAIN}",
    )


def _outputs(task: Task) -> dict[str, object]:
    """How `predict` spells what the logits say."""
    spec, own = task.data_spec, {"label", "prediction"} if task.data_spec.label_kind == "tags" else set()
    if not spec.dense:
        columns = [] if spec.label_kind == "class" else headings(spec.classes, own)
        return {"columns": columns, "tag_separator": tag_separator(spec.classes)}
    numbers = range(len(spec.classes))
    each = models.mask_image(np.array([numbers]), spec.mask_values or numbers, spec.mask_colours)
    pixels = np.asarray(each)[0]
    return {"mask_pixels": pixels.tolist(), "mask_type": pixels.dtype.name, "mask_palette": each.getpalette()}


def _write_familiarity(folder: Path, task: Task, checkpoint: Checkpoint) -> dict[str, object]:
    reason = "This model was exported without the training features that unknown needs."
    with optional():
        from project.tools.unknown import LEAST_FAMILIAR, Judge

        try:
            require(checkpoint, reason)
            Judge(task, checkpoint).tap.hook.remove()  # it refuses what `predict --unknown` would
        except UserError as error:
            return {"why_no_familiarity": str(error)}
        stored = {name: checkpoint["familiarity"][name].numpy() for name in ("references", "distances")}
        np.savez(folder / "familiarity.npz", **stored)
        return {"why_no_familiarity": None, "least_familiar": LEAST_FAMILIAR}
    return {"why_no_familiarity": reason}


def _scores(loaded: Loaded, task: Task, data: DataModule, checkpoint: Checkpoint) -> dict[str, float]:
    """As `validate` gives them, and their `samples`. A checkpoint is enough, so the data may be gone."""
    now, then = (parts.get("data", {}).get("init_args", {}) for parts in (loaded.config, checkpoint))
    state = data_state(checkpoint) if checkpoint else {}
    other = "name labelled images that the run has not trained on with --data.root"
    if records := Record.all_in(state):
        data.catalogue.score_everything({})  # or it would warn of a leak that is closed below
    try:
        data.setup("validate")
        if len(seen := _trained_on(data.index, records, state.get("roots", []))):
            data.index.splits[seen] = TRAIN
            log.warning(
                f"{len(seen):,} images have the paths of the run's training images, and are not scored."
            )
            if not data.count("val"):
                log.warning(f"None are left, so the model card gets no new scores. For those, {other}.")
                return {}
        log.info(f"Scoring {data.count('val'):,} val samples of {data.index.roots[0]}, for the model card.")
        callbacks: list[pl.Callback] = [BatchBar()]
        with optional():
            from project.tools.intervals import Intervals

            callbacks.append(Intervals(task, data, "val"))
        loaded.run("validate", callbacks, {"limit_val_batches": None}, verbose=False)
    except UserError as error:
        if any(now.get(key) != then.get(key) for key in ("root", "val_root")):  # these were asked for
            raise
        reason, remedy = str(error), "name the data with --data.root"
        if records and not any(VAL in record.splits for record in records):
            reason, remedy = "The run has no validation split.", other
        log.warning(f"{reason}\nThe model card gets no new scores. For those, {remedy}.")
        return {}
    return task.latest | {"samples": data.count("val") - len(data.catalogue.skipped())}


def _trained_on(index: Index, records: list[Record], roots: list[str]) -> Rows:
    """The val rows that a run has trained on: by where they lie from its roots, or else by their names."""
    if not len(rows := index.rows("val")):
        return rows
    val, splits = index.take(rows), recorded_splits(index, records)[rows]
    paths = [val.path(row) for row in range(len(val))]
    spellings = [[Path(os.path.abspath(path)) for path in paths], [path.resolve() for path in paths]]
    # The first root comes last, so that a file which is in both counts as trained on.
    for origin, files in product(reversed(range(len(roots))), spellings):
        home = roots[origin] if os.path.isdir(roots[origin]) else os.path.dirname(roots[origin])
        near = [os.path.relpath(file, home) if file.drive == Path(home).drive else file for file in files]
        for spelled in (files, near):
            names = np.array([os.fsencode(Path(path).as_posix()) for path in spelled], np.bytes_)
            as_then = replace(val, names=names, origins=np.full_like(val.origins, origin))
            known = recorded_splits(as_then, records)
            splits = np.where(known == UNASSIGNED, splits, known)
    return rows[splits == TRAIN]


def _write_code(folder: Path, with_heic: bool) -> None:
    for source in SOURCES:  # in a bundle they lie side by side
        code = re.sub(
            rf"(?m)^from {PACKAGE}\.[\w.]+\.(\w+) import", r"from \1 import", source.read_text("utf-8")
        )
        (folder / source.name).write_bytes(code.encode())
    python = f"python:{sys.version_info.major}.{sys.version_info.minor}"  # which has wheels of these versions
    (folder / "Dockerfile").write_text(re.sub(r"python:3\.\d+", python, (HERE / "Dockerfile").read_text()))
    to_predict = map(_pinned, ["numpy", "onnxruntime", "pillow", *["pillow-heif"] * with_heic])
    lines = ["# The versions with which this bundle was checked.", *to_predict, "# Only for serve.py."]
    (folder / "requirements.txt").write_text("\n".join([*lines, *map(_pinned, ["fastapi", "uvicorn"]), ""]))


def _pinned(name: str) -> str:
    with suppress(PackageNotFoundError):
        return f"{name}=={version(name).partition('+')[0]}"
    return name
