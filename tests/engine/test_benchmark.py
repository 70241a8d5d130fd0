import pytest

from tests.run import cli, read_json, tiny


@pytest.mark.parametrize("mode", ["train", "inference"])
def test_the_benchmark_counts_what_was_done(mode):
    data = "--data SyntheticData --data.shape [3,10,10] --data.num_classes 5 --data.batch_size 8"
    model = "--model.backbone tests.parts.Plain"
    out = cli(f"benchmark {tiny('image', None)} {data} {model} --mode {mode} --steps 4 --warmup 2").out
    result = read_json("benchmark.json")
    convolution, linear = 2 * 8 * (4 * 27) * 64, 2 * 8 * 4 * 5
    # Backward repeats each product for the weights, and for the input where that needs a gradient.
    assert result["flops_per_step"] == (
        2 * convolution + 3 * linear if mode == "train" else convolution + linear
    )
    assert (result["parameters"], result["global_batch"], result["steps"]) == (4 * 28 + 5 * 5, 8, 4)
    assert result["samples_per_second"] == pytest.approx(8 / result["step_seconds_mean"])
    assert 0 <= result["data_wait_share"] <= 1
    assert out.splitlines()[-1].startswith(f"Bound by {result['bound_by']}")


@pytest.mark.parametrize("task", ["video", "segmentation"])
@pytest.mark.parametrize("mode", ["train", "inference"])
def test_it_takes_the_other_tasks_on_real_files(roots, task, mode):
    cli(f"benchmark {tiny(task, roots[task])} --mode {mode} --steps 7 --warmup 1")
    assert read_json("benchmark.json")["global_batch"] == (2 if mode == "train" else 1)


@pytest.mark.parametrize(("freeze", "advised"), [("false", "model.freeze"), ("true", "data.cache_features")])
def test_it_does_not_advise_freezing_what_is_frozen(monkeypatch, freeze, advised):
    monkeypatch.setattr("project.engine.benchmark.DATA_BOUND", 1)
    cli(f"benchmark --config image --data SyntheticData --data.shape [3,8,8] --model.freeze {freeze}")
    advice = read_json("benchmark.json")["advice"]
    assert [key for key in ("model.freeze", "data.cache_features") if key in advice] == [advised]
