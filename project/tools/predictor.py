"""From a checkpoint and files to predictions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.utilities import move_data_to_device

from project.core.checkpoint import read_checkpoint
from project.core.construct import construct, is_node
from project.core.errors import UnreadableError, require, require_range
from project.data.module import DataModule
from project.models.task import Row, Task

# These belong to training, or to the machine that trained.
LEFT_BEHIND = {"model": ("backbone_device",), "data": ("augment", "cache_dir", "num_workers")}


class Predictor:
    """A trained model with its preprocessing.

        predictor = Predictor("runs/my_run")
        predictor("photo.jpg")  # [{"path": "photo.jpg", "label": "rose", "confidence": 0.98}]

    Args:
        checkpoint: A checkpoint file, or a run folder for its best one.
        device: Where the model runs. Unset, it is a GPU if there is one.
        top_k: Classes to name for each sample.
        trust: Modules whose classes the checkpoint may name, beyond this package's.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | torch.device | None = None,
        top_k: int = 1,
        trust: Sequence[str] = (),
    ) -> None:
        require_range("top_k", top_k, 1)
        contents = read_checkpoint(checkpoint)
        parts = construct(stored_config(contents), trust)
        self.data: DataModule = parts["data"]
        self.model: Task = restore(parts["model"], self.data, contents)
        self.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
        self.model.top_k = top_k
        self.model.on_predict_start()

    @property
    def classes(self) -> list[str]:
        return self.model.data_spec.classes

    def __call__(self, path: str | Path) -> list[Row]:
        """The rows that `predict` would write for a file, a folder or a CSV file."""
        return list(self.stream(path))

    def stream(self, path: str | Path) -> Iterator[Row]:
        """The same, a batch at a time. A file that cannot be read raises `UserError`."""
        self.data.use_inputs(path)
        self.model.connect(self.data)
        for batch in self.data.predict_dataloader():
            require("error" not in batch, batch.get("error", ""))
            for reason in batch["unreadable"].values():
                raise UnreadableError(reason)
            with torch.inference_mode():
                samples = self.model.predict_step(move_data_to_device(batch, self.model.device))
            for sample, rows in zip(batch["index"].tolist(), samples, strict=True):
                require("error" not in rows[0], rows[0].get("error", ""))
                yield from ({"path": self.data.index.shown(sample)} | row for row in rows)


def stored_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The `model` and `data` of a checkpoint, as far as evaluation needs them."""
    config = {}
    for name, unneeded in LEFT_BEHIND.items():
        node = checkpoint.get(name)
        require(is_node(node) and isinstance(node.get("init_args"), dict), f"The checkpoint names no {name}.")  # type: ignore[union-attr]
        arguments = {
            key: value for key, value in checkpoint[name]["init_args"].items() if key not in unneeded
        }
        config[name] = {"class_path": str(checkpoint[name]["class_path"]), "init_args": arguments}
    return config


def restore(model: Task, data: DataModule, checkpoint: dict[str, Any]) -> Task:
    """Give the model its weights. A size or a frame rate that the data now asks for beats the stored one."""
    require(
        isinstance(model, Task) and isinstance(data, DataModule), "The checkpoint names no model or no data."
    )
    spec = checkpoint["data_spec"] | data.configured_spec()
    if spec != checkpoint["data_spec"]:
        checkpoint = checkpoint | {"data_spec": spec, "input_spec": None}
    return model.restore(checkpoint)
