"""A GPU is kept busy only while the host runs ahead of it."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import project
from tests.devices import Operations
from tests.run import REPOSITORY, fit

WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "is_nonzero", "bincount"}
READS = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu, torch.Tensor.__array__}


class DeviceReads(Operations):
    """Notes what would wait for a device, if the given tensors and all that is made from them were on one."""

    def __init__(self, tensors):
        super().__init__()
        self.on_device, self.reads = {}, []
        self.mark(tensors)

    def mark(self, tensors):
        self.on_device |= {t.untyped_storage().data_ptr(): t for t in tensors if t.numel()}

    def holds(self, value):
        return isinstance(value, torch.Tensor) and value.untyped_storage().data_ptr() in self.on_device

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(function, types, args, kwargs)
        inputs = list(filter(self.holds, tree_leaves([args, kwargs])))
        by_mask = "aten.index" in str(function) and any(t.dtype == torch.bool for t in inputs[1:])
        if inputs and (by_mask or str(function).split(".")[1] in WAITS):
            self.reads.append(str(function))
        self.mark(leaf for leaf in tree_leaves(result) if inputs and isinstance(leaf, torch.Tensor))
        return result


class Conversions(TorchFunctionMode):
    def __init__(self, watch):
        super().__init__()
        self.watch = watch

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in READS and self.watch.holds(args[0]):
            self.watch.reads.append(function.__name__)
        return function(*args, **kwargs or {})


class Watch(pl.Callback):
    """Finds the reads of each whole step, up to the start of the next. The last batch ends a row."""

    def __init__(self):
        self.reads, self.modes = {}, ExitStack()

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        self.modes.close()
        moved = [value for key, value in batch.items() if isinstance(value, torch.Tensor) and key != "index"]
        sums = [
            value for part in model.tallies.modules() for value in getattr(part, "metric_state", {}).values()
        ]
        watch = DeviceReads([*moved, *model.parameters(), *model.buffers(), *filter(torch.is_tensor, sums)])
        self.reads[trainer.global_step + 1] = watch.reads
        self.modes.enter_context(watch), self.modes.enter_context(Conversions(watch))

    def on_train_epoch_end(self, *args):
        self.modes.close()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (
            "image",
            {"data.augment_on": "device", "model.label_smoothing": 0.1, "model.class_weights": "balanced"},
        ),
        ("image", {"model.freeze": True, "data.cache_features": True, "trainer.gradient_clip_val": 1}),
        ("video", {"data.window": 8}),
        ("video", {"data.cache_features": False, "data.window": 12}),
        ("segmentation", {"data.augment_on": "device", "model.dice": 1, "model.pixels_per_class": 9}),
    ],
)
def test_only_a_step_that_logs_reads_from_the_device(roots, task, options):
    options |= {"data.root": str(roots[task]), "data.epoch_batches": 6, "data.val_fraction": 0}
    options |= {"trainer.max_epochs": 1, "trainer.log_every_n_steps": 3, "trainer.logger": True}
    project.fit(REPOSITORY / f"tests/configs/{task}.yaml", options, callbacks=[watch := Watch()])
    assert {step: reads for step, reads in watch.reads.items() if step % 3} == {1: [], 2: [], 4: [], 5: []}
    assert watch.reads[3]


@pytest.fixture
def clock(monkeypatch):
    """Each reading of the time takes a second, and `wait` takes as many as it is told."""
    now = [0]

    def wait(seconds=1):
        now[0] += seconds
        return now[0]

    for module in ("engine.feed", "callbacks.throughput"):
        monkeypatch.setattr(f"project.{module}.time", SimpleNamespace(perf_counter=wait))
    return wait


@pytest.mark.parametrize(("step_seconds", "says"), [(1, True), (2, False)])
def test_a_long_wait_for_data_is_named_once_with_settings_that_work(
    photos, clock, capsys, step_seconds, says
):
    class Work(pl.Callback):
        def on_after_backward(self, *args):
            clock(step_seconds)

    config = REPOSITORY / "tests/configs/image.yaml"
    project.fit(config, {"data.root": str(photos)}, callbacks=[Work()])
    remedy = "--data.cache_pixels true, and --data.augment_on device"
    assert capsys.readouterr().out.count(f"33% of its time waiting for data. Try {remedy}") == says
    assert "waiting" not in fit("image", photos, remedy.replace(", and", "")).out


def test_a_step_calls_no_empty_hook_of_ours(photos):
    run = fit(
        "image",
        photos,
        "--trainer.profiler pytorch_lightning.profilers.SimpleProfiler --trainer.profiler.filename calls "
        "--trainer.profiler.dirpath run",
    ).folder
    calls = next(run.rglob("*calls*")).read_text()
    assert "Throughput.on_train_batch_start" in calls
    assert "Throughput.on_after_backward" not in calls
