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
from tests.released import runs, surface
from tests.run import REPOSITORY, cli, history

OPTIONS = "--schedule Cosine --trainer.callbacks+ tests.parts.Trouble --trainer.log_every_n_steps 2"


def record_runs(name):
    kind = runs.KINDS[name]
    root = f"--data.root {kind.write(Path(name))}" if kind.write else ""
    line = f"fit {kind.options} {OPTIONS} {root}"
    cli(f"{line} --run_dir stored/{name}/finished")
    os.environ["TROUBLE"] = f"SIGTERM train {kind.stop}"
    cli(f"{line} --run_dir stored/{name}/stopped", status=143)
    del os.environ["TROUBLE"]
    shutil.copytree(f"stored/{name}", "copy")
    results = {"history": runs.numbers(history("copy/finished"))}
    for state in ("finished", "stopped"):
        results[f"{state}/validate"] = runs.validated(f"copy/{state}", name)
        results[f"{state}/predict"] = runs.predicted(f"copy/{state}", name)
    results["extended"] = runs.continued("copy/finished", "--trainer.max_epochs 3")
    clear_up()
    return results


def record_sweep():
    results = {"trials": runs.swept("stored/sweep"), "predict": runs.predicted("stored/sweep", "image")}
    shutil.copytree("stored/sweep", "copy")
    results["extended"] = runs.swept("copy", "--seeds 2")
    clear_up()
    return results


def clear_up():
    shutil.rmtree("copy")
    shutil.rmtree("said") if Path("said").is_dir() else Path("said").unlink(missing_ok=True)


def publish_backbone(folder):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.set_seed(0)
    transformers.ViTModel(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)


def without_machine(entry):
    """Leaves out the copy of the code, the pictures, and the facts about this machine."""
    if "/source/project" in entry.name or entry.name.endswith(("source/tests", ".png", "hparams")):
        return None
    size = 0 if entry.name.endswith(("git.txt", "versions.txt")) else entry.size
    entry = entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
    entry.size = size
    return entry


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


if __name__ == "__main__":
    stem = runs.HERE / f"format{FORMAT_VERSION}"
    write_json(stem.with_name(f"{stem.name}_surface.json"), record_surface())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        manual.write_files("tests/released/tutorial.md", Path(scratch))
        for package in (project.data, project.models):
            package.__path__.append(str(Path(scratch, *package.__name__.split("."))))
        publish_backbone("vit")
        results = {name: record_runs(name) for name in runs.KINDS} | {"sweep": record_sweep()}
        write_json(stem.with_name(f"{stem.name}_results.json"), results)
        with tarfile.open(stem.with_suffix(".tar.xz"), "w:xz") as archive:
            archive.add("stored", filter=without_machine)
