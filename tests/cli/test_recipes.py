import math

import pytest

from tests.run import checkpoint, cli, column

SHORT = "--trainer.logger false --pictures false --trainer.log_every_n_steps 1 --trainer.accelerator cpu"


@pytest.mark.parametrize(
    ("recipe", "data", "rates"),
    [
        # 0.256 × 2/256, over a warm-up of 5 epochs of 2 steps
        ("resnet50_imagenet", "[3,33,33]", [0.0002, 0.0004]),
        ("video_regimes", "[1,3,16,16] --model.clip_frames 4", [3e-3, 3e-3]),
        ("deeplab_climate", "[16,16,24] --data.dense true --data.num_classes 3", [1e-4, 1e-4]),
        ("fashion_mnist", "[3,28,28]", [4e-3, 2e-3]),
    ],
)
def test_a_recipe_takes_steps_on_synthetic_data(recipe, data, rates):
    synthetic = f"--data SyntheticData --data.samples 4 --data.batch_size 2 --data.shape {data}"
    cli(f"fit --config recipes/{recipe} {synthetic} {SHORT} --trainer.max_steps 2 --run_dir run")
    assert column("run", "lr") == pytest.approx(rates)
    assert all(map(math.isfinite, column("run", "train/loss")))
    assert checkpoint("run")["global_step"] == 2
