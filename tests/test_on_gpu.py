"""Each task's commands on the pretend GPU. They must work there, and give what the CPU gives."""

import os
from contextlib import chdir, contextmanager, nullcontext
from glob import glob
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from project import Predictor
from project.data.crops import Crops
from project.tasks.image.on_device import augment_images
from tests import make
from tests.parts import Invert
from tests.pretend import pretend
from tests.run import TROUBLE, assert_same_run, cli, fit, read_csv, read_json, tiny

LAYERS = ("convolution", "conv1d", "conv2d", "addmm", "linear")
DRAWN = "--pictures true --trainer.logger true --model.calibrate true"
FROZEN = "--model.freeze true --data.cache_features true"
ON_DEVICE = "--data.augment_on device"
NUMBERS = "--data.label_kind numbers --data.label_columns [price,dose]"
slow = pytest.mark.slow


@contextmanager
def working_on(kind):
    """All layers must run on the GPU, but for the one of a tiny backbone, which is tried as it is built."""
    with pretend(kind) as gpu:
        yield gpu
    assert sum(gpu.on_host[name] for name in LAYERS) <= 1
    assert sum(gpu.on_device[name] for name in LAYERS) >= 2


def on_both(kind, lines):
    """Run the commands on the CPU and on the GPU, each in a folder of that name. Return the GPU's output."""
    for place in ("cpu", kind):
        Path(place).mkdir()
        with chdir(place), pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))  # each fills its own
            # A GPU's way to crop is a grey level from the CPU's, as tests/data/test_on_device.py holds.
            patch.setattr(Crops, "one_by_one", Crops.by_products)
            printed = ""
            for line in lines:
                if (kind, place) == ("mps", "cpu") and "tests/configs" in line:
                    line += " --model.optimizer.fused false"  # to round as on MPS, where nothing is fused
                with nullcontext() if place == "cpu" else working_on(kind):
                    result = cli(f"{line} --trainer.accelerator {place}")
                printed += result.out + result.err
    assert_same_files(Path("cpu"), Path(kind))
    return printed


def contents(path):
    if path.suffix == ".png":
        return torch.tensor(np.array(Image.open(path)))
    if path.suffix == ".ckpt":
        stored = torch.load(path)
        return {"weights": stored["state_dict"], "calibration": stored.get("calibration", {})}
    if path.suffix == ".pt":
        return torch.load(path)
    rows = read_csv(path) if path.suffix == ".csv" else [read_json(path)]
    cells = {(n, name): cell for n, row in enumerate(rows) for name, cell in row.items()}
    return {key: number(cell) for key, cell in cells.items() if not key[1].startswith(("time/", "seconds"))}


def number(cell):
    try:
        return float(cell)
    except (TypeError, ValueError):
        return list(str(cell).encode())


def assert_same_files(expected, found):
    def results(folder):
        paths = (path.relative_to(folder) for path in folder.rglob("*") if "cache" not in path.parts)
        return {path for path in paths if path.suffix in (".ckpt", ".pt", ".csv", ".json", ".png")}

    assert results(found) == results(expected)
    for path in results(expected):
        own, theirs = ({str(path): contents(folder / path)} for folder in (found, expected))
        torch.testing.assert_close(own, theirs, rtol=1e-4, atol=1e-5)


def commands(task, root, options, inputs, predict=""):
    return [
        f"fit {tiny(task, root)} --trainer.precision 32 --trainer.max_epochs 1 {options} --run_dir run",
        "validate --ckpt_path run --output scores.json",
        f"predict --ckpt_path run --input {inputs} {predict}",
    ]


KINDS = ["cuda", pytest.param("mps", marks=slow)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        f"{ON_DEVICE} --data.cache_pixels true --data.augment.color_jitter 0.3",
        f"{FROZEN} --data.cache_views 2 --model.backbone.widths [16] --model.class_weights balanced",
        pytest.param(f"{DRAWN} --data.num_workers 1", marks=slow),
        pytest.param(f"{ON_DEVICE} --data.augment.trivial_augment true --data.num_workers 1", marks=slow),
        pytest.param(f"{ON_DEVICE} --data.cache_pixels true --data.augment.crop_scale null", marks=slow),
        pytest.param(f"{FROZEN} {DRAWN} --data.resident_gb 0 --data.num_workers 1", marks=slow),
        pytest.param(
            "--model.mixup 1 --model.cutmix 1 --model.loss FocalLoss --config trainer/ema", marks=slow
        ),
        pytest.param(
            "--model.optimizer SGD --model.optimizer.momentum 0.9 --trainer.gradient_clip_val 1", marks=slow
        ),
        pytest.param("--config trainer/larc --trainer.callbacks+ GradientLag", marks=slow),
    ],
)
def test_images(photos, kind, options):
    printed = on_both(kind, commands("image", photos, options, photos / "red", "--top_k 2"))
    assert (f"B stay on {kind}" in printed and "from disk" not in printed) == (
        "cache_" in options and "resident_gb" not in options
    )


def test_what_the_users_transform_returns_is_resized_on_the_gpu():
    pixels = torch.randint(256, (2, 3, 11, 11), dtype=torch.uint8)
    with pretend():
        found = augment_images(Invert(), pixels.cuda(), torch.full((2, 2), 11), (8, 8))
        assert found.is_cuda
    expected = F.interpolate(255 - pixels.float(), 8, mode="bilinear", antialias=True)
    assert (found - expected).abs().max() <= 0.501


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_views_and_explanations(trained, photos, kind):
    line = f"predict --ckpt_path {trained('image')} --input {photos}/red/0.png --data.image_size 16"
    on_both(kind, [f"{line} --tta true --explain seen"])
    assert Path(kind, "seen/0.explained.png").exists()


@slow
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("options", ["--data.label_kind tags --model.class_weights balanced", NUMBERS])
def test_tags_and_numbers(kind, options):
    table = make.mixtures("mixtures", 32)[options.split()[1]].absolute()
    lines = commands("image", table, f"{options} {DRAWN}", table.with_name("7.png"))
    on_both(kind, [*lines, "validate --ckpt_path run --predictions suspects.csv"])


@slow
@pytest.mark.parametrize("options", ["--data.label_kind tags", NUMBERS])
def test_views_and_explanations_of_tags_and_numbers(options):
    table = make.mixtures("mixtures", 32)[options.split()[1]].absolute()
    run = fit("image", table, f"{options} --data.image_size 16 --trainer.max_steps 2").folder
    on_both("cuda", [f"predict --ckpt_path {run} --input {table.parent}/7.png --tta true --explain seen"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        "--data.window 4",
        pytest.param(f"{DRAWN} --model.head MultiStage", marks=slow),
        pytest.param(f"{DRAWN} --data.label_kind tags --model.head Pooling", marks=slow),
        pytest.param("--model.head Recurrent --model.freeze false --data.num_workers 1", marks=slow),
        pytest.param("--data.augment Augment --data.cache_views 1", marks=slow),
    ],
)
def test_timelines(timelines, kind, options):
    lines = commands("video", timelines, options, timelines.with_name("v0.mp4"), "--min_seconds 0.4")
    assert (f"stay on {kind}" in on_both(kind, lines)) == ("freeze false" not in options)


@slow
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("head", ["Motion --model.head.attention true", "AttentionPooling"])
def test_clips(timelines, kind, head):
    table = Path("clips.csv").absolute()
    table.write_text(
        "path,label\n" + "".join(f"{timelines.parent}/v{n}.mp4,{'ab'[n % 2]}\n" for n in range(8))
    )
    lines = commands("video", table, f"{DRAWN} --model.head {head}", timelines.with_name("v0.mp4"))
    on_both(kind, [*lines, f"{lines[-1]} --watch watched --clip_seconds 0.6 --output timeline.csv"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        f"{ON_DEVICE} --data.color_jitter 0.3 --model.class_weights balanced",
        pytest.param(f"{DRAWN} --model.loss focal --model.dice 1 --model.pixels_per_class 50", marks=slow),
    ],
)
def test_masks(scenes, kind, options):
    on_both(kind, commands("segmentation", scenes, options, scenes / "images"))


def test_views_of_masks(trained, scenes):
    on_both("cuda", [f"predict --ckpt_path {trained('segmentation')} --input {scenes}/images --tta true"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_module(kind):
    train = "fit --config starter --trainer.max_epochs 1 --data.batch_size 256 --run_dir run"
    on_both(kind, [train, "validate --ckpt_path run --output scores.json", "predict --ckpt_path run"])


@slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("image", "--model.backbone test_resnet"),
        ("image", f"--model.backbone test_vit {FROZEN}"),
        ("segmentation", "--model.backbone resnet10t --data.crop_size 32"),
        ("segmentation", f"--model.backbone test_vit {FROZEN} --data.cache_views 1 --model.refine 2"),
    ],
)
def test_real_backbones_give_the_cpus_weights(roots, task, options):
    options += " --data.image_size 32 --trainer.precision 32 --trainer.max_steps 2"
    with pretend() as gpu:
        fit(task, roots[task], f"{options} --trainer.accelerator cuda --data.cache_dir own", "cuda")
    assert gpu.on_device["_fused_adamw_"]
    assert not gpu.on_host["_fused_adamw_"]
    assert_same_run("cuda", fit(task, roots[task], options, "cpu").folder)


@slow
@pytest.mark.parametrize("task", ["image", "video", "segmentation"])
def test_mixed_precision_is_the_default(roots, task):
    line = f"fit {tiny(task, roots[task])} {DRAWN} --trainer.max_epochs 1"
    with working_on("cuda"):
        assert "bf16-mixed" in cli(f"{line} --trainer.accelerator auto --run_dir auto").out
    cli(f"{line} --trainer.precision bf16-mixed --run_dir cpu")
    assert_same_run("auto", "cpu")


@pytest.mark.parametrize(
    ("first", "then"),
    [("cpu", "mps"), pytest.param("cuda", "cuda", marks=slow), pytest.param("cuda", "cpu", marks=slow)],
)
def test_a_run_goes_on_from_the_middle_of_an_epoch_on_any_device(photos, trained, troubled, first, then):
    options = f"{TROUBLE} --trainer.precision 32 --trainer.accelerator"
    with nullcontext() if first == "cpu" else working_on(first):
        troubled("SIGTERM train 3", "image", photos, f"{options} {first}", status=143)
    with nullcontext() if then == "cpu" else working_on(then):
        fit("image", photos, f"{options} {then}")
    for name in ("metrics.csv", "checkpoints/last.ckpt"):
        torch.testing.assert_close(contents(Path("run", name)), contents(trained("image") / name))


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("task", "files"), [("image", "red/*"), ("video", "../v[01].mp4"), ("segmentation", "images/[01].png")]
)
def test_the_predictor(trained, roots, kind, task, files):
    paths, run = sorted(glob(os.path.normpath(roots[task] / files))), trained(task)
    with working_on(kind):
        rows = Predictor(run, device=kind)(paths)
    assert rows == Predictor(run, device="cpu")(paths)


def test_live_video(trained):
    frames, run = [make.flat(colour) for colour in make.COLOURS.values()], trained("video")
    with working_on("cuda"):
        rows = list(map(Predictor(run, device="cuda").live(5).push, frames))
    assert rows == list(map(Predictor(run, device="cpu").live(5).push, frames))
