import inspect

import pytest
import pytorch_lightning as pl

from project.engine import trainer


@pytest.mark.parametrize("loop", [trainer._ExactFitLoop, trainer._ExactEpochLoop])
def test_the_private_methods_that_we_replace_are_still_lightnings(loop):
    ours = {"resume_at", "_skip_batches", "_validation_is_due"}
    for name, member in vars(loop).items():
        if inspect.isfunction(member) and name not in ours:
            theirs = getattr(loop.__base__, name)
            assert list(inspect.signature(member).parameters) == list(inspect.signature(theirs).parameters)


def test_the_private_attributes_that_we_use_are_still_lightnings():
    plain = pl.Trainer(accelerator="cpu", logger=False, default_root_dir="somewhere")
    assert plain._default_root_dir == "somewhere"
    assert plain.strategy._checkpoint_io is None
    assert plain.fit_loop.epoch_loop._batches_that_stepped == 0
    assert callable(plain._signal_connector.register_signal_handlers)
    assert callable(plain._checkpoint_connector.dump_checkpoint)
