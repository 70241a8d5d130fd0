"""Ways to do the same work on images: `fit`, a bare loop, plain Lightning, and the loader alone."""

import gc
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.stopwatch import WARMUP, FillWatch, Speed, Stopwatch, WarmUpEpoch
from benchmarks.training import CLASSES, Plain, plain_lightning, unseen_terminal
from project.data.loader import suitable_workers
from project.engine.config import Config, build
from project.engine.fit import fit, resolve_config
from project.models import ImageClassifier
from project.spec import DataSpec

EPOCH = 20_000  # batches: more than any contender gets through
JITTER = 0.4


@dataclass(frozen=True)
class Work:
    config: str
    root: Path
    side: int
    batch: int
    backbone: str | None = None  # unset, it is the config's
    cache: Literal["features", "pixels"] | None = None
    colour: bool = False
    fast: bool = False


class Peer(Plain):
    """The layers and the optimizer of our model, and nothing else of it. So compiled code is shared too."""

    def __init__(self, ours: ImageClassifier) -> None:
        super().__init__(nn.Sequential(ours.backbone, ours.classifier))
        self.make_optimizer = ours.configure_optimizers

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:  # cached features
            return self.net[1](inputs)
        return self.net(inputs.contiguous(memory_format=torch.channels_last))


@dataclass(frozen=True)
class Bench:
    scratch: Path
    device: torch.device
    dtype: torch.dtype
    cores: int
    seconds: float  # the least for which steps are timed
    compiles: bool = True

    def measure(self, contender: "Contender", work: Work) -> Speed:
        """Leaves the device's memory free for the next, also after a failure."""
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = work.fast
        try:
            return contender(self, work)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            gc.collect()
            torch.cuda.empty_cache()

    def training(self, work: Work) -> Speed:
        watch = self._stopwatch(work)
        self._fit(work, {"trainer.max_epochs": 2}, WarmUpEpoch(), watch)
        return watch.speed

    def filling(self, work: Work) -> Speed:
        with tempfile.TemporaryDirectory(dir=self.scratch) as empty:
            keys = {"data.cache_dir": empty, "data.source": "benchmarks.stopwatch.WatchedFolders"}
            self._fit(work, keys | {"trainer.max_steps": 1, "trainer.logger": False}, watch := FillWatch())
        return watch.speed

    def bare_loop(self, work: Work) -> Speed:
        model = self._peer(work)
        optimizer, (inputs, target) = model.make_optimizer(), self._noise(work, model, self.device)
        scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        for part in model.net if work.fast and self.compiles else ():
            part.compile()

        def step() -> None:
            optimizer.zero_grad()
            with self._autocast():
                loss = F.cross_entropy(model(inputs), target)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        return self._repeat(work, step)

    @torch.no_grad()
    def bare_encoder(self, work: Work) -> Speed:
        """Without autocast, as features are cached."""
        encoder = self._peer(work).net[0].eval()
        pixels = encoder.example(work.batch).contiguous(memory_format=torch.channels_last)
        return self._repeat(work, lambda: encoder(pixels))

    def lightning(self, work: Work) -> Speed:
        model, watch = self._peer(work), self._stopwatch(work)
        if work.cache == "features":  # they lie in memory, so workers would only cost time
            samples, workers = TensorDataset(*self._noise(work, model, torch.device("cpu"))), 0
        else:
            samples, workers = self._image_folder(work), self.cores
        draws = RandomSampler(samples, replacement=True, num_samples=EPOCH * work.batch)
        pin = self.device.type == "cuda"
        loader = DataLoader(samples, work.batch, sampler=draws, num_workers=workers, pin_memory=pin)
        plain_lightning(self.scratch, model, loader, watch, enable_checkpointing=False, **self._trainer())
        return watch.speed

    def decoding(self, work: Work) -> Speed:
        """Our loader with nothing to feed: evaluation's views for features, or else training's crops."""
        workers = suitable_workers(self.device, 1)
        keys = {"data.num_workers": workers} | ({"data.augment": None} if work.cache == "features" else {})
        data = build(self._config(replace(work, cache=None), keys)["data"])
        data.setup("fit")
        return self._stopwatch(work).follow(data.train_dataloader(), workers)

    def _trainer(self) -> dict[str, Any]:
        precision = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: "32-true"}
        return {"accelerator": self.device.type, "precision": precision[self.dtype], "log_every_n_steps": 50}

    def _settings(self, work: Work, more: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        keys = {
            "model.pretrained": False,
            "model.label_smoothing": 0,
            "model.dropout": 0,
            "model.optimizer.lr": 1e-3,  # the labels are random, and a recipe's rate could diverge on them
            "data.root": str(work.root),
            "data.cache_dir": str(self.scratch / "cache"),
            "data.image_size": work.side,
            "data.batch_size": work.batch,
            "data.epoch_batches": EPOCH,
            "data.val_fraction": 0,
            "checkpoint": False,
            "pictures": False,
            "trainer.default_root_dir": str(self.scratch),
            **{f"trainer.{name}": value for name, value in self._trainer().items()},
        }
        if work.backbone:
            keys["model.backbone"] = work.backbone
        if work.cache:
            keys[f"data.cache_{work.cache}"] = True
        if work.colour:
            keys |= {"data.augment.color_jitter": JITTER, "data.augment.trivial_augment": True}
        if not self.compiles:
            keys["runtime.compile"] = False
        return [work.config, "trainer/fast"] if work.fast else [work.config], keys | more

    def _config(self, work: Work, keys: dict[str, Any] | None = None) -> Config:
        return resolve_config(*self._settings(work, keys or {}))

    def _fit(self, work: Work, keys: dict[str, Any], *callbacks: pl.Callback) -> None:
        with unseen_terminal():
            fit(*self._settings(work, keys), callbacks=callbacks)

    def _peer(self, work: Work) -> Peer:
        ours = build(self._config(work)["model"])
        ours.data_spec = DataSpec([str(label) for label in range(CLASSES)], size=(work.side, work.side))
        ours.connect()
        return Peer(ours.to(self.device))

    def _image_folder(self, work: Work) -> Dataset[Any]:
        changes: list[Callable[..., Any]] = [v2.ToImage()]
        if augment := self._config(work)["data"]["init_args"]["augment"]:
            scale = augment["init_args"]["crop_scale"]
            changes += [v2.RandomResizedCrop(work.side, scale), v2.RandomHorizontalFlip()]
        if work.colour:
            bilinear = v2.InterpolationMode.BILINEAR
            changes += [v2.ColorJitter(JITTER, JITTER, JITTER), v2.TrivialAugmentWide(interpolation=bilinear)]
        return ImageFolder(work.root, v2.Compose([*changes, v2.ToPureTensor()]))

    def _noise(self, work: Work, model: Peer, device: torch.device) -> tuple[Tensor, Tensor]:
        backbone, target = model.net[0], torch.randint(CLASSES, (work.batch,), device=device)
        if work.cache == "features":
            return torch.randn(work.batch, backbone.width, device=device), target
        return backbone.example(work.batch).to(device, memory_format=torch.channels_last), target

    def _autocast(self) -> torch.autocast:
        """Exactly as Lightning's, or the net would be compiled once more."""
        return torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32, cache_enabled=False)

    def _stopwatch(self, work: Work) -> Stopwatch:
        return Stopwatch(self.device, work.batch, self.seconds)

    def _repeat(self, work: Work, step: Callable[[], object]) -> Speed:
        for _ in range(WARMUP):
            step()
        # With nothing to wait for, steps are even, and half of the time is enough.
        return Stopwatch(self.device, work.batch, self.seconds / 2).follow(step() for _ in count())


Contender = Callable[[Bench, Work], Speed]
