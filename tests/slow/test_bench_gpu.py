"""The GPU benchmark, as far as a CPU can run it."""

import math
import os
import subprocess
import sys

import pytest

from tests.run import REPOSITORY

pytestmark = pytest.mark.slow
TRAINING, ENCODING = {"Bare loop", "Plain Lightning"}, {"Bare loop", "Loader alone"}
PEERS = {
    "ResNet-50 from JPEGs, 32 px, batch 4": TRAINING,
    "ResNet-50 with `trainer/fast`": TRAINING,
    "ResNet-18": TRAINING,
    "ResNet-18 with `trainer/fast`": TRAINING,
    "The same with colour jitter and TrivialAugment": TRAINING,
    "Filling the feature cache, ResNet-18": ENCODING,
    "Filling the feature cache, ViT-B/16": ENCODING,
    "Filling the pixel cache": {"Loader alone"},
    "Fashion-MNIST's net, batch 64": TRAINING,
    "A linear head on cached features, batch 32": TRAINING,
}


def without_a_gpu(*words):
    command = [sys.executable, "-m", "benchmarks.gpu", *words]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}  # threads crawl on a busy machine
    return subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)


def test_every_row_is_measured_at_toy_size():
    done = without_a_gpu("--toy")
    assert done.returncode == 0, done.stdout + done.stderr
    header, *table = (line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("| "))
    rows = {title: dict(zip(header[1:], cells, strict=True)) for title, *cells in table}
    assert list(rows) == list(PEERS)
    for title, row in rows.items():
        if PEERS[title] == TRAINING:
            assert 0 <= float(row.pop("Waiting for data").removesuffix("%")) <= 100
        assert {name for name, cell in row.items() if cell} == {"Ours", *PEERS[title]}
        assert all(0 < float(cell.split()[0].replace(",", "")) < math.inf for cell in row.values() if cell)
        assert all(row[peer].endswith("×)") for peer in PEERS[title])


def test_the_full_size_asks_for_a_gpu():
    done = without_a_gpu()
    assert (done.returncode, done.stdout) == (1, "")
    assert "--toy" in done.stderr.splitlines()[-1]
