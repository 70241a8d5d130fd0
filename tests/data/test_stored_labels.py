import pytest

from tests import make
from tests.run import assert_same_run, column, fit, scores


def test_a_checkpoint_that_spells_a_class_with_a_no_break_space_validates_and_resumes(monkeypatch):
    root = make.photos("root")
    (root / "red").rename(root / "red\u00a0fox")
    with monkeypatch.context() as patch:
        patch.setattr(
            "project.data.sources.class_folders.plain_label", str
        )  # as the first release read names
        fit("image", root, run_dir="whole")
        patch.setenv("TROUBLE", "SIGTERM train 3")
        fit("image", root, "--trainer.callbacks+ tests.parts.Trouble", status=143)
    fit("image", root, "--trainer.callbacks+ tests.parts.Trouble")
    assert_same_run("run", "whole")
    assert scores("whole/checkpoints/last.ckpt")["val/loss"] == pytest.approx(column("whole", "val/loss")[-1])
