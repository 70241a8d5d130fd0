"""`new`: a fresh project from this checkout, under its own name and with only the parts that it needs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from project.cli.prune import MARKER, Pruner
from project.core import PACKAGE
from project.fork.checkout import CHECKOUT, TASKS, new_folder, tidy

# Named one by one, so that data, runs and environments in the checkout stay behind.
COPIED = f"""{PACKAGE}/**/* configs/**/*.yaml tests/**/* docs/**/* benchmarks/*.py notebooks/*.ipynb .ci/*
    .github/**/* .vscode/settings.json .*ignore .pre-commit-config.yaml Dockerfile LICENSE* Makefile README.md
    pyproject.toml"""
# The files of each part. Whatever names one of them goes with it, so its configs and tests are not listed.
PARTS = {task: f"*/tasks/{task}[/.]* *configs/{task}.yaml" for task in TASKS} | {
    "new": "*/cli/new.py */cli/prune.py tests/released/* docs/new.md",
    "full": """benchmarks/* */recipes/fashion_mnist.yaml */benchmark.py */json_schema.py .vscode/*
        */hdf5.py */tfrecord.py */dali.py */larc.py */lag.py */loss_scale.py */node_local.py */synthetic.py
        */callbacks/profile.py */tar_shards.py */metadata.py */path_list.py */voc.py */cityscapes.py
        */studies/* */sweep.py */cli/compare.py */cli/lr_find.py docs/sweeps.md notebooks/best_model.ipynb
        */baseline.py */intervals.py */tta.py */explain.py */twins.py */projector.py */huggingface.py
        */ensemble.py */renames.py *configs/strong.yaml""",
}
PARTS["image"] += " */tfrecord.py */tar_shards.py"  # no other task reads those formats
# Further words that only make sense beside a file: its libraries, its format, its command.
WORDS = {
    "video/decoding.py": "av decord",
    "segmentation/hdf5.py": "h5py hdf5 HDF5",
    "sources/tfrecord.py": "tfrecord TFRecord crc32c",
    "image/dali.py": "dali DALI",
    "engine/benchmark.py": "benchmark bench",
    "cli/json_schema.py": "jsonschema schema.json",
    "studies/space.py": "optuna",
    "nets/huggingface.py": "transformers",
    "cli/new.py": '"new"',
}


def write_full(folder: Path, tasks: Sequence[str], lean: bool) -> None:
    with new_folder(folder, tasks) as (draft, name):
        example = min(tasks, key=TASKS.index)
        for path, content in chosen_files({*tasks, *([] if lean else ["full"])}, example).items():
            target = draft.joinpath(*(name if part == PACKAGE else part for part in path.parts))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(renamed(content, name).encode() if isinstance(content, str) else content)
            target.chmod((CHECKOUT / path).stat().st_mode | 0o200)
        tidy(draft)


def chosen_files(parts: set[str], example: str) -> dict[Path, str | bytes]:
    found = (file for pattern in COPIED.split() for file in CHECKOUT.glob(pattern) if file.is_file())
    paths = sorted(file.relative_to(CHECKOUT) for file in found if "__pycache__" not in file.parts)
    pruner, files = Pruner({f"needs: {part}" for part in PARTS.keys() - parts}), dict[Path, str | bytes]()
    unwanted = [pattern for part in PARTS.keys() - parts for pattern in PARTS[part].split()]
    for path in paths:
        subject = path.with_name(path.name.removeprefix("test_"))  # test_x.py goes with x.py
        if any(fnmatch(subject.as_posix(), pattern) for pattern in unwanted):
            pruner.forget(path)
            pruner.missing.update(WORDS.get("/".join(path.parts[-2:]), "").split())
            continue
        files[path] = content = (CHECKOUT / path).read_bytes()
        with suppress(UnicodeDecodeError):
            files[path] = text = content.decode().replace("\r\n", "\n")
            if path.parts[0] in (PACKAGE, "Makefile"):  # these only need some config that exists
                files[path] = text.replace("--config image", f"--config {example}")
    known = 0
    while known < len(pruner.missing):  # what goes may take more with it
        known = len(pruner.missing)
        for path, old in list(files.items()):
            if (rest := pruner.prune(path, old) if isinstance(old, str) else old) is None:
                pruner.forget(path)
                del files[path]
            else:
                files[path] = rest
    return files


def renamed(text: str, name: str) -> str:
    """The word stays where it is English, and in the table names of pyproject.toml."""
    spared = r"\n\[project\b|\b(?i:a|the|this|your|new|fresh)\sproject\b(?![./]\w)"
    return re.sub(rf"({spared})|\b{PACKAGE}\b", lambda found: found[1] or name, MARKER.sub("", text))
