"""MLflow's file store and W&B's offline mode. Neither contacts anything."""

import sys
from pathlib import Path

import pytest

from tests.plain import OPTIONS, REGRESSION
from tests.run import cli, column, read_json

FIT = f"fit {REGRESSION} {OPTIONS} --trainer.callbacks+ tests.plain.Stop"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
QUIET |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}


@pytest.fixture
def stopped_and_extended(monkeypatch, tmp_path):
    for name, value in (
        QUIET | {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "DATA", "CACHE")}
    ).items():
        monkeypatch.setenv(name, value)

    def run(logger):
        with monkeypatch.context() as patch:
            patch.setenv("STOP", "train 8")
            cli(f"{FIT} --trainer.logger {logger} --run_dir run", status=143)
        cli("fit --run_dir run --trainer.max_epochs 4")
        cli("fit --config run/config.yaml --run_dir other --trainer.max_steps 1")
        return read_json("run/loggers.json")["runs"][0]["id"]

    return run


@pytest.mark.slow
def test_mlflow_has_one_run_with_the_config(stopped_and_extended):
    client = pytest.importorskip("mlflow").MlflowClient(store := Path("mlruns").absolute().as_uri())
    own = stopped_and_extended(f"MLFlowLogger --trainer.logger.tracking_uri {store}")
    run = client.get_run(own)
    assert len(client.search_runs([run.info.experiment_id])) == 2
    expected = {"model.lr": "0.05", "trainer.max_epochs": "3", "trainer.max_epochs.from_step_8": "4"}
    assert expected.items() <= run.data.params.items()
    losses = [point.value for point in client.get_metric_history(own, "val_loss")]
    assert (run.info.status, losses) == ("FINISHED", pytest.approx(column("run", "val_loss")))


@pytest.mark.slow
def test_wandb_has_one_run_with_the_config(stopped_and_extended):
    pytest.importorskip("wandb")
    own = stopped_and_extended("WandbLogger --trainer.logger.offline true")
    files = list(Path("wandb").glob("offline-run-*/*.wandb"))
    # Folders are named by the second and a random id, so only those of one run sort by time.
    own_files = sorted(file for file in files if file.stem == f"run-{own}")
    assert (len(own_files), len(files)) == (2, 3)
    assert b"model.dropout" in own_files[0].read_bytes()
    sys.modules["wandb"].teardown()


@pytest.mark.parametrize(("logger", "package"), [("MLFlow", "mlflow"), ("Wandb", "wandb")])
def test_a_missing_package_is_named_before_a_folder_is_made(monkeypatch, logger, package):
    from lightning_utilities.core.imports import RequirementCache

    absent = RequirementCache(f"{package}>=1000")
    monkeypatch.setattr(f"pytorch_lightning.loggers.{package}._{package.upper()}_AVAILABLE", absent)
    error = cli(f"{FIT} --trainer.logger {logger}Logger --run_dir run", status=1).err
    assert "pip install" in error
    assert not Path("run").exists()


def test_any_logger_gets_the_config():
    cli(f"{FIT} --trainer.logger CSVLogger --trainer.logger.save_dir logs --trainer.max_steps 1")
    assert "model.lr: 0.05" in Path("logs/lightning_logs/version_0/hparams.yaml").read_text()
