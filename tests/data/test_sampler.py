import numpy as np
import pytest

from project.data import ImageData
from project.data.sampler import EvalBatches, Shard, TrainBatches
from project.spec import InputSpec
from tests import make


def rows_of(draws):
    return [row for draw in draws for row in draw.rows]


@pytest.mark.parametrize("processes", [1, 2, 3])
@pytest.mark.parametrize("count", [2, 12, 103])
def test_evaluation_takes_every_sample_once(count, processes):
    shares = [EvalBatches(np.arange(count), 4, Shard(rank, processes)) for rank in range(processes)]
    assert sorted(row for share in shares for row in rows_of(share)) == list(range(count))
    assert len({len(share) for share in shares}) == 1


@pytest.mark.parametrize("processes", [1, 2, 3])
@pytest.mark.parametrize("count", [24, 25, 97, 103])
def test_training_shares_are_equal_in_steps_and_hold_every_sample_once(count, processes):
    samplers = [TrainBatches(np.arange(count), 4, 0, Shard(rank, processes)) for rank in range(processes)]
    shares = [list(sampler) for sampler in samplers]
    assert sorted(row for share in shares for row in rows_of(share)) == list(range(count))
    assert len({len(share) for share in shares}) == 1
    assert min(len(draw.rows) for share in shares for draw in share) >= 2
    seeds = [seed for share in shares for draw in share for seed in draw.sample_seeds]
    seeds += [sampler.step_seed(batch) for sampler in samplers for batch in range(len(sampler))]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(("balanced", "share"), [(False, 0.1), (True, 0.5)])
def test_an_epoch_of_sampled_batches(balanced, share):
    for number in range(10):
        make.picture(f"root/{'rare' if number == 0 else 'usual'}/{number}.png")
    data = ImageData(root="root", val_fraction=0, batch_size=20, epoch_batches=50, balanced=balanced)
    rows = rows_of(make.served(data, InputSpec((8, 8))).train_dataloader().sampler)
    assert len(rows) == 1000
    assert rows.count(0) / 1000 == pytest.approx(share, abs=0.05)
