import json

import jsonschema
import pytest

from project.cli.json_schema import config_schema
from project.engine.yaml_text import parse_yaml, read_yaml
from tests.run import REPOSITORY

CONFIGS = sorted([*REPOSITORY.glob("configs/**/*.yaml"), *REPOSITORY.glob("tests/configs/*.yaml")])


@pytest.fixture(scope="module")
def validator():
    written = json.loads(json.dumps(config_schema()))
    jsonschema.Draft7Validator.check_schema(written)
    return jsonschema.Draft7Validator(written)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_every_config_is_accepted_as_written(validator, path):
    assert list(validator.iter_errors(read_yaml(path))) == []


@pytest.mark.parametrize(
    "text",
    [
        "schedule: Cosine",
        "schedule: {class_path: Cosine, floor: 1e-3}",
        "model.optimizer.lr: 0.1",
        "model: {optimizer: {lr: 0.1}}",
        "model: {class_path: mine.Net, init_args: {anything: [1]}}",
        "trainer: {callbacks+: EarlyStopping, callbacks.monitor: val/loss}",
        "trainer: {precision: 32, devices: [0, 1], logger: false}",
        "checkpoint: false",
        "schedule: {class_path: Cosine, 'patience?': 3}",
    ],
)
def test_the_short_forms_and_the_users_classes_are_accepted(validator, text):
    assert list(validator.iter_errors(parse_yaml(text, ""))) == []


@pytest.mark.parametrize(
    "text",
    [
        "modle: {}",
        "modle.lr: 1",
        "seed_everything: soon",
        "trainer: {max_epoch: 3}",
        "trainer: {max_epochs: many}",
        "checkpoint: {keep: all}",
        "checkpoint: {mode: most}",
        "schedule: {class_path: Cosine, flor: 0}",
        "schedule: {class_path: project.callbacks.Cosine, init_args: {warmup_epochs: one}}",
        "trainer: {callbacks+: [{class_path: LARC, init_args: {mode: clap}}]}",
        "model: {class_path: project.tasks.starter.model.StarterModel, init_args: {width: 0.5}}",
        "model: {class_path: ImageClassifier, backbone: {class_path: ConvNet, widths: [wide]}}",
        "data: {class_path: VideoData, init_args: {batchsize: 2}}",
    ],
)
def test_a_misspelt_key_or_a_wrong_type_is_rejected(validator, text):
    assert not validator.is_valid(parse_yaml(text, ""))


def test_keys_carry_their_docstrings(validator):
    keys = validator.schema["definitions"]["project.engine.config.Keys"]["properties"]
    assert keys["run_dir"]["description"].startswith("The run's folder")
