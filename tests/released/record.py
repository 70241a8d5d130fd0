"""Records a release: its surface, and tiny runs with the results that it gave for them.

Copy this folder into a checkout of the release, and run there: python -m tests.released.record
"""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import project.data
import project.models
from project.core.checkpoint import FORMAT_VERSION
from tests import manual
from tests.released import data, runs, surface
from tests.run import REPOSITORY, cli, history

OPTIONS = "--schedule Cosine --trainer.callbacks+ tests.parts.Trouble --trainer.log_every_n_steps 2"
TUTORIAL = (
    "configs/two_branch.yaml --model.hidden 4 --data.batch_size 8 --trainer.max_epochs 2 --checkpoint.keep 0 "
    "--trainer.accelerator cpu --trainer.logger false --pictures false"
)
STOPS = {"image": 8, "video": 4, "segmentation": 6, "tutorial": 6}  # one step more is taken, in epoch 2


def record_runs(task):
    root, inputs = data.WRITERS[task](Path(task)), data.INPUTS[task]
    config = TUTORIAL if task == "tutorial" else f"{REPOSITORY}/tests/configs/{task}.yaml"
    line = f"fit --config {config} {OPTIONS} --data.root {root}"
    cli(f"{line} --run_dir stored/{task}/finished")
    os.environ["TROUBLE"] = f"SIGTERM train {STOPS[task]}"
    cli(f"{line} --run_dir stored/{task}/stopped", status=143)
    del os.environ["TROUBLE"]
    shutil.copytree(f"stored/{task}", "copy")
    results = {"history": runs.numbers(history("copy/finished"))}
    for state in ("finished", "stopped"):
        results[f"{state}/validate"] = runs.validated(f"copy/{state}")
        results[f"{state}/predict"] = runs.predicted(f"copy/{state}", inputs)
    results["extended"] = runs.continued("copy/finished", "--trainer.max_epochs 3")
    shutil.rmtree("copy")
    shutil.rmtree("said") if Path("said").is_dir() else os.remove("said")
    for source in Path("stored", task).glob("*/source"):  # a copy of the code, and facts about this machine
        shutil.rmtree(source / "project")
        (source / "git.txt").write_text("")
        (source / "versions.txt").write_text("")
        (source.parent / "curves.png").unlink(missing_ok=True)
    return results


def record_surface():
    folder = REPOSITORY / "configs"
    names = sorted(path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml"))
    configs = {name: surface.config_keys(name) for name in names}
    base = configs["image"]
    for name in names:  # an overlay's own keys are enough
        if name.startswith(("trainer/", "schedules/")):
            configs[name] = {key: v for key, v in configs[name].items() if base.get(key, ...) != v}
    return {
        "names": {name: surface.arguments(name) for name in surface.public_names()},
        "commands": {command: surface.flags(command) for command in surface.COMMANDS},
        "configs": configs,
    }


def write_json(path, sections):
    """A line for each entry, so that the file can be read and compared."""
    blocks = (
        ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        for entries in sections.values()
    )
    body = ",\n".join(f'"{name}": {{\n{block}\n}}' for name, block in zip(sections, blocks, strict=True))
    path.write_text(f"{{\n{body}\n}}\n")


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    stem = runs.HERE / f"format{FORMAT_VERSION}"
    write_json(stem.with_name(f"{stem.name}_surface.json"), record_surface())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        manual.write_files("tests/released/tutorial.md", Path(scratch))
        for package in (project.data, project.models):
            package.__path__.append(str(Path(scratch, *package.__name__.split("."))))
        write_json(stem.with_name(f"{stem.name}_results.json"), {t: record_runs(t) for t in data.WRITERS})
        with tarfile.open(stem.with_suffix(".tar.xz"), "w:xz") as archive:
            archive.add("stored", filter=anonymous)
