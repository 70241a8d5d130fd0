import inspect

import pytest
import pytorch_lightning as pl

from project.engine import loaders, loops

OURS = {"__init__", "settle", "stop", "_call", "_validation_is_due"}


@pytest.mark.parametrize(
    "cls", [loops.ExactFitLoop, loops.ExactEpochLoop, loops.PoolingEvaluationLoop, loaders.LoaderConnector]
)
def test_the_private_methods_that_we_replace_are_still_lightnings(cls):
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and name not in OURS:
            theirs = getattr(cls.__base__, name)
            assert list(inspect.signature(member).parameters) == list(inspect.signature(theirs).parameters)


def test_the_private_attributes_that_we_use_are_still_lightnings():
    plain = pl.Trainer(accelerator="cpu", logger=False, default_root_dir="somewhere")
    assert plain._default_root_dir == "somewhere"
    assert plain.strategy._checkpoint_io is None
    assert plain.fit_loop.epoch_loop._batches_that_stepped == 0
    assert isinstance(plain._data_connector, loaders.LoaderConnector.__base__)
    assert callable(plain._signal_connector.register_signal_handlers)
    assert callable(plain._checkpoint_connector.dump_checkpoint)
