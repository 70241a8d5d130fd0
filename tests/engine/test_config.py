from pathlib import Path

import pytest
import yaml

from project import UserError
from project.engine.yaml_text import parse_yaml, to_yaml
from tests.run import REPOSITORY, cli, fit


def printed(options):
    out = cli(f"fit {options} --print_config").out
    return yaml.safe_load(out[out.index("run_dir:") :])


def with_overlay(text, encoding="utf-8"):
    Path("overlay.yaml").write_bytes(text.encode(encoding))
    return "--config image --config overlay.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_yaml_as_editors_save_it(encoding, newline):
    text = "# café\nmodel:\n  optimizer:\n    lr: 1e-3\ntrainer:\n  max_steps: 1e4\n  max_epochs: ~\n"
    config = printed(with_overlay(text.replace("\n", newline), encoding))
    assert config["model"]["init_args"]["optimizer"]["init_args"]["lr"] == 0.001
    assert (config["trainer"]["max_steps"], config["trainer"]["max_epochs"]) == (10000, None)


@pytest.mark.parametrize(
    "override",
    [
        "--model.optimizer.lr 0.5",
        "--model.init_args.optimizer.init_args.lr=0.5",
        "--model.optimizer '{lr: 0.5}'",
        "--model.optimizer torch.optim.AdamW --model.optimizer.lr 0.5",
    ],
)
def test_an_override_changes_only_its_own_key(override):
    expected = printed("--config image")
    expected["model"]["init_args"]["optimizer"]["init_args"]["lr"] = 0.5
    assert printed(f"{override} --config image") == expected


def test_another_class_inherits_nothing_and_says_so():
    options = "--config image --model.optimizer SGD --config schedules/halving"
    config = printed(options)
    assert config["model"]["init_args"]["optimizer"]["init_args"]["weight_decay"] == 0
    assert config["schedule"]["init_args"]["warmup_epochs"] == 0
    assert "lr 0.003, weight_decay 0.05" in cli(f"fit {options} --print_config").out


def test_overlays_add_their_callbacks():
    callbacks = printed("--config image --config trainer/ema --config trainer/larc")["trainer"]["callbacks"]
    assert [node["class_path"].split(".")[-1] for node in callbacks] == ["EMAWeightAveraging", "LARC"]


@pytest.mark.parametrize("name", ["2024", "007", "a: b", "yes", "x #1", "1e3"])
def test_a_typed_path_stays_text(name):
    assert Path(printed(f"--config image --data.root '{name}'")["data"]["init_args"]["root"]).name == name


@pytest.mark.parametrize("path", sorted((REPOSITORY / "configs").rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_complete_once_printed(path):
    base = "" if "class_path: project.models" in path.read_text() else "--config image"
    config = printed(f"{base} --config {path}")
    Path("printed.yaml").write_text(yaml.safe_dump(config))
    assert printed("--config printed.yaml") == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainer:\n  max_epoch: 3", "no key trainer.max_epoch. Did you mean trainer.max_epochs?"),
        ("model:\n  lr: 3", "Did you mean model.optimizer.lr?"),
        ("modle: {}", "Did you mean model?"),
        ("trainer: {}\ndata: {}\ntrainer: {}", "line 3: the key trainer is a duplicate of the one in line 1"),
        ("trainer:\n\tmax_epochs: 3", "line 2: YAML allows no tabs"),
        ("model:\n  optimizer: {lr: .nan}", "line 2: .nan is not a finite number"),
        ("model:\n  optimizer: {lr: nan}", "model.optimizer.lr must be a number"),
        ("data: {batch_size: 2.5}", "data.batch_size must be a whole number"),
        ("data: {batch_size: null}", "data.batch_size must be a whole number"),
        ("schedule: Cosin", "Did you mean Cosine?"),
        ("schedule: torch.nn.ReLU", "is not a Schedule"),
        ("schedule: Regimes", "needs rows"),
        ("model: {backbone: {class_path: missing.Net}}", "Cannot import missing.Net"),
        ("- a list", "must hold keys"),
        ("run_dir: !!python/object/apply:os.getcwd []", "is not supported"),
        ("run_dir: " + "[" * 1000, "nested more than 50"),
        ("run_dir: &loop [*loop]", "nested more than 50"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "200,000 values",
        ),
        ("#" * 2_000_000, "larger than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_gets_one_short_message(text, message):
    error = cli(f"fit {with_overlay(text)}", status=1).err
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.batch_size 0", "data.batch_size must be at least 1"),
        ("--data.image_size [1,2,3]", "data.image_size must be"),
        ("--model.dropout 1.5", "model.dropout must be between 0 and 1"),
        ("--model.optimizer.lr -1", "model.optimizer"),
        ("--model.optimizer.lr .inf", "model.optimizer.lr must be a number"),
        ("--model.backbone resnet81", "resnet18"),
        ("--model.backbone resnet18 --model.pretrained absent.pth", "absent.pth does not exist"),
        ("--model.freeze [layer9]", "no part named layer9"),
        ("--model.class_weights [1,2]", "3 classes"),
        ("--trainer.max_epochs -5", "trainer.max_epochs"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--trainer.precision 12", "trainer.precision"),
        ("--checkpoint.monitor val/ac", "Did you mean val/acc?"),
        ("--trainer.overfit_batches 1", "trainer.overfit_batches"),
        ("--schedule Plateau --data.val_fraction 0", "Plateau needs validation"),
        ("--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor val_loss", "val/loss"),
        ("--model.backbone_device cuda:99", "no device cuda:99"),
        ("--runtime.compile fast", "reduce-overhead"),
        ("--trainer.strategy ddp_spawn", "only ddp"),
        ("--data.root absent", "no file or folder"),
        ("--config imag", "Did you mean image?"),
        ("--model Segmenter --model.pretrained false", "needs masks"),
    ],
)
def test_a_bad_value_is_named(photos, option, message):
    assert message in fit("image", photos, option, status=1).err


def test_a_hub_out_of_reach_names_the_way_to_a_local_file(photos, monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    assert "--model.pretrained FILE" in cli(f"fit --config finetune --data.root {photos}", status=1).err


def test_text_that_looks_like_something_else_survives_saving():
    value = {"007": ["007", "1e3", "no", "null", "~", "", "1:30", "2024-01-01", 1e-8, 1e22, 10, None, True]}
    assert parse_yaml(to_yaml(value), "") == value == yaml.safe_load(to_yaml(value))


def test_anchors_merge():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "")["b"] == {"x": 1, "y": 3}
    with pytest.raises(UserError, match="line 1"):
        parse_yaml("a: *unknown", "")


def test_a_whole_number_arrives_as_a_float_wherever_one_is_asked_for():
    options = (
        "--model.mixup 1 --model.class_weights '{a: 2}' --model.optimizer.betas [0,0] --data.batch_size 2"
    )
    config = printed(
        f"--config image {options} --trainer.limit_val_batches 1 --data.augment.crop_scale [1,1]"
    )
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    floats = [model["mixup"], model["class_weights"]["a"], *model["optimizer"]["init_args"]["betas"]]
    assert {type(value) for value in [*floats, *data["augment"]["init_args"]["crop_scale"]]} == {float}
    assert {type(data["batch_size"]), type(config["trainer"]["limit_val_batches"])} == {int}
