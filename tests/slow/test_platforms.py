"""What differs between systems, Pythons and launchers. Each run is a process of its own."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ranks import free_port
from tests.run import REPOSITORY, TROUBLE, assert_same_run, fit, read_json, tiny

pytestmark = pytest.mark.slow
WITHOUT_UNIX = """
import signal, sys
import pytorch_lightning, timm  # on Linux, these may count on what is taken away here
sys.modules["fcntl"] = sys.modules["resource"] = None
vars(signal).pop("sigwaitinfo", None)
"""


def start(prelude, line, **variables):
    script = "import sys\nfrom project.cli import main\nif __name__ == '__main__':\n    sys.exit(main())"
    Path("script.py").write_text(f"{prelude}\n{script}")
    return subprocess.Popen(
        [sys.executable, "script.py", *shlex.split(line)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "PYTHONPATH": str(REPOSITORY), "MASTER_PORT": str(free_port()), **variables},
        start_new_session=True,
    )


def run(prelude, line, status=0, **variables):
    process = start(prelude, line, **variables)
    out = process.communicate(timeout=300)[0]
    assert process.returncode == status, out
    assert "Traceback" not in out
    return out


@pytest.mark.parametrize(("method", "task"), [("spawn", "segmentation"), ("forkserver", "image")])
def test_workers_that_are_not_forked_survive_a_signal_to_the_job(roots, method, task):
    options = f"{TROUBLE} --trainer.accumulate_grad_batches 4 --data.batch_size 1 --runtime.threads 1"
    prelude = f"import multiprocessing; multiprocessing.set_start_method('{method}', force=True)"
    line = f"fit {tiny(task, roots[task])} {options} --data.num_workers 1 --run_dir run"
    assert "after step 2" in run(prelude, line, 143, TROUBLE="job train 1")
    run(prelude, line)
    assert_same_run("run", fit(task, roots[task], options, "whole").folder)


def test_it_trains_without_the_modules_that_only_unix_has(photos):
    run(WITHOUT_UNIX, f"fit {tiny('image', photos)} --data.num_workers 1 --trainer.logger true --run_dir run")
    assert read_json("run/summary.json")["steps"] == 12


def test_one_slurm_task_for_several_devices_gets_a_warning_whose_remedy_works(photos):
    line = f"fit {tiny('image', photos)} --config trainer/ddp --trainer.max_epochs 1"
    slurm = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    slurm |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    assert "SLURM has started 1 of the 2" in run("", line, **slurm, SLURM_JOB_NAME="job")
    assert "World: 2 processes" in run("", line, **slurm, SLURM_JOB_NAME="interactive")


def test_a_process_says_what_it_waits_for(photos):
    prelude = "import project.engine.ddp; project.engine.ddp.PATIENCE = 0.1"
    world = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}
    with start(
        prelude, f"fit {tiny('image', photos)}", **world, MASTER_ADDR="127.0.0.1", TORCHELASTIC_RUN_ID="0"
    ) as second:
        line = second.stdout.readline()
        second.kill()
    assert "Process 1 of 2 is waiting for the others to meet it at 127.0.0.1" in line


THREADS_AT_EXIT = """
import atexit, pathlib

@atexit.register  # the first to be registered is the last to run
def report():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(f"<{sum('gloo' in name for name in names)} threads of gloo>", flush=True)
"""


@pytest.mark.parametrize(("trouble", "status"), [("- - 0", 0), ("SIGTERM train 1", 143)])
def test_no_process_reaches_its_exit_with_gloos_threads(photos, trouble, status):
    """On a busy machine such a thread aborts it, and torchrun's other nodes wait five minutes for it."""
    line = f"fit {tiny('image', photos)} {TROUBLE} --config trainer/ddp --trainer.max_epochs 1"
    out = run(THREADS_AT_EXIT, line, status, TROUBLE=trouble, GLOO_SOCKET_IFNAME="lo")
    assert out.count("<0 threads of gloo>") == 2, out


SLOW_TO_IMPORT = """
import multiprocessing, os, signal
multiprocessing.set_start_method("spawn", force=True)
if __name__ != "__main__":  # a worker, before it has imported anything of ours
    os.killpg(0, signal.Signals[os.environ["SIGNAL"]])
"""


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 130), ("SIGUSR1", 138)])
def test_a_signal_to_the_job_while_a_worker_starts_saves_the_run(photos, name, status):
    line = f"fit {tiny('image', photos)} --data.num_workers 1 --trainer.num_sanity_val_steps 0 --run_dir run"
    out = run(SLOW_TO_IMPORT, line, status, SIGNAL=name)
    assert f"Stopped by {name} after step 1" in out
    assert "Warning" not in out
    assert_same_run(fit("image", photos).folder, fit("image", photos, run_dir="whole").folder)
