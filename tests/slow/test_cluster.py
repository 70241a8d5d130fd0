"""Sweeps on Ray nodes on loopback, which have none of our code until a sweep brings it."""

import importlib.util
import os
import signal
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from project import sweep
from project.core import PACKAGE, signals
from project.core.files import write_atomically
from project.engine.fit import resolve_config
from tests.ray_nodes import ENVIRONMENT, LOOPBACK, Node
from tests.run import REPOSITORY, checkpoint, cli, read_csv, tiny

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra"),
    pytest.mark.skipif(sys.platform != "linux", reason="Ray has clusters only on Linux"),
]
GRID = "--vary model.optimizer.lr=0.02,0.1 --folds 2 --checkpoint.every_n_steps 2 --checkpoint.min_seconds 0"
GRID += f" --runtime.threads 1 --trainer.callbacks+ {__name__}.Gate"
# As srun leaves it to the second of its tasks.
SLURM = {"SLURM_NTASKS": "2", "SLURM_PROCID": "1", "SLURM_NODEID": "1", "SLURM_JOB_NAME": "sweep"}


class Gate(pl.Callback):
    """Notes where and at which step a run starts. While the file `shut` exists, a run waits in step 4."""

    def on_train_start(self, trainer, model):
        with Path(trainer.default_root_dir, "starts").open("a") as file:
            print(os.environ.get("NODE", "here"), trainer.global_step, file=file)

    def on_train_batch_start(self, trainer, *_):
        while trainer.global_step == 3 and Path("shut").exists() and not signals.requested():
            write_atomically(Path(f"waiting_{os.environ['NODE']}"), str(os.getpid()))
            time.sleep(0.05)


@pytest.fixture(scope="module")
def add_node():
    nodes = []
    # Not tmp_path, which is too long for a socket's name.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        for name, value in (ENVIRONMENT | {"RAY_TMPDIR": folder}).items():
            patch.setenv(name, value)
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER

        assert not ENABLE_RAY_CLUSTER, "Ray was imported too early to be kept on loopback."

        def add(name, **options):
            nodes.append(Node(name, folder, *nodes[:1], **options))
            return nodes[-1]

        yield add
        hosts = {host for node in nodes for host in node.hosts()}
        for node in reversed(nodes):
            node.kill()
    assert hosts <= {LOOPBACK}


@pytest.fixture(scope="module")
def head(add_node):
    return add_node("head")


@pytest.fixture
def second(head, add_node):
    yield (node := add_node("second", environment=SLURM))
    node.kill()


@pytest.fixture(scope="module")
def line(photos):
    threads = torch.get_num_threads()
    yield f"sweep {tiny('image', photos)} {GRID}"
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def alone(line, tmp_path_factory):
    cli(f"{line} --run_dir {(folder := tmp_path_factory.mktemp('alone'))}")
    assert len({row["mean/val/loss"] for row in read_csv(folder / "trials.csv")}) == 2
    return results(folder)


def results(folder):
    rows = [row for name in ("trials", "out_of_fold") for row in read_csv(f"{folder}/{name}.csv")]
    return [{name: cell for name, cell in row.items() if "seconds" not in name} for row in rows]


def starts():
    return sorted(path.read_text().splitlines() for path in Path("s").glob("*/*/starts"))


def sweep_until_waiting(line, nodes, action, status=0):
    """Do something once each of these nodes is in the middle of a run."""

    def watch():
        while Path("shut").exists() and time.monotonic() < deadline:
            if all(Path(f"waiting_{node}").exists() for node in nodes):
                return action()
            time.sleep(0.05)
        Path("shut").unlink(missing_ok=True)
        pytest.fail(f"No run has come to wait on each of {nodes}.")

    Path("shut").touch()
    deadline = time.monotonic() + 300
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            result = cli(line, status)
        finally:
            Path("shut").unlink(missing_ok=True)
        watching.result()
    return result


def test_two_nodes_score_as_one_machine_also_when_one_is_killed(line, alone, head, second):
    line, both = f"{line} --cluster {head.address}", ["head", "second"]
    sweep_until_waiting(f"{line} --run_dir whole", both, Path("shut").unlink)
    assert head.hosts() == second.hosts() == {LOOPBACK}
    assert results("whole") == alone

    def strike():
        second.kill()
        os.kill(int(Path("waiting_head").read_text()), signal.SIGTERM)  # this run has time to save
        Path("shut").unlink()

    for node in both:
        Path(f"waiting_{node}").unlink()
    sweep_until_waiting(f"{line} --run_dir s", both, strike)
    assert starts() == [["head 0"], ["head 0"], ["head 0", "head 4"], ["second 0", "head 2"]]
    assert results("s") == alone


def test_a_stopped_sweep_saves_its_runs_and_goes_on_with_or_without_the_cluster(line, alone, head):
    line, there = f"{line} --run_dir s", f"--cluster {head.address}"
    sweep_until_waiting(f"{line} {there}", ["head"], lambda: os.kill(os.getpid(), signal.SIGTERM), 143)
    (run,) = Path("s").glob("*/*/checkpoints")
    assert checkpoint(run.parent)["global_step"] == 4
    assert "Stopped by SIGINT after step 4" in (run.parent / "train.log").read_text()
    cli(line)
    cli(f"{line} {there}")  # finds nothing to do
    assert starts() == [["head 0", "here 4"]] + [["here 0"]] * 3
    assert results("s") == alone


def test_what_a_node_lacks_is_told_before_any_run_starts(line, head):
    line += f" --cluster {head.address}"
    assert "needs 3 CPU and 0 GPU" in cli(f"{line} --data.num_workers 2 --run_dir s", 1).err
    assert "needs 1 CPU and 1 GPU" in cli(f"{line} --trainer.accelerator gpu --run_dir s", 1).err
    with open(REPOSITORY / "README.md") as file:  # each process has a /proc/self of its own
        own = f"/proc/self/fd/{os.dup2(file.fileno(), 900)}"
    try:
        error = cli(f"{line} --model.pretrained {own} --run_dir s", 1).err
    finally:
        os.close(900)
    assert f"{socket.gethostname()} (head) cannot see {own}" in error
    assert not starts()


def test_a_trial_that_extends_a_sweep_fails_as_it_does_alone(photos, line, head):
    config, keys = REPOSITORY / "tests/configs/image.yaml", {"data.root": str(photos), "runtime.threads": 1}
    for name, rates, cluster in (
        ("here", [0.02, 1e30], None),
        ("s", [0.02], None),
        ("s", [1e30], head.address),
    ):
        sweep(config, keys, run_dir=name, vary={"model.optimizer.lr": rates}, folds=3, cluster=cluster)
    assert [bool(row["error"]) for row in read_csv("s/trials.csv")] == [False, True]
    assert results("s") == results("here")


def test_a_thin_projects_own_code_reaches_the_nodes(photos, head):
    projects = pytest.importorskip("tests.fork.projects")
    cli("new my-birds --tasks image --thin")
    Path("my-birds/helper.py").write_text("MESSAGE = 'Sent from home.'\n")
    with open("my-birds/my_birds/model.py", "a") as file:
        file.write("import helper, logging\n")
        file.write(
            "ImageClassifier.on_fit_end = lambda _: logging.getLogger(__name__).info(helper.MESSAGE)\n"
        )
    line = f"sweep --config image --data.root {photos} --data.image_size 8 --trainer.max_epochs 1"
    path = [projects.library_of("my-birds"), Path("my-birds").absolute()]  # and neither is the working folder
    projects.call(f"python -m my_birds {line} --cluster {head.address} --run_dir s", path=path)
    log = Path("s/trial_000/seed_0/train.log").read_text()
    assert "Sent from home." in log
    assert "python -m my_birds fit" in log
    assert f"python -m {PACKAGE} " not in log


@pytest.mark.parametrize(
    ("keys", "cpus", "gpus", "at_once"),
    [
        ({}, 8, 1, 4),
        ({"data.num_workers": 2}, 3, 1, 4),
        ({"runtime.gpu_memory_fraction": 0.4}, 3, 0.4, 8),
        ({"trainer.accelerator": "cpu", "runtime.threads": 4, "data.num_workers": 1}, 5, 0, 6),
    ],
)
def test_a_run_asks_for_what_its_config_needs(add_node, keys, cpus, gpus, at_once):
    from project.studies import cluster

    node = cluster.Node("id", "name", cpus=32, gpus=4)
    needs = cluster.Needs.of(resolve_config("image", keys), [node])
    assert (needs.cpus, needs.gpus, needs.runs_on(node)) == (cpus, gpus, at_once)


def test_an_address_without_a_cluster_is_refused_at_once(line, add_node):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        error = cli(f"{line} --run_dir s --cluster {LOOPBACK}:{closed.getsockname()[1]}", 1).err
    assert "Cannot use the Ray cluster" in error
    for address in ("local", f"ray://{LOOPBACK}:10001", "''"):
        assert "HOST:PORT" in cli(f"{line} --run_dir s --cluster {address}", 1).err
