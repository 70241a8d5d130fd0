"""A full copy of this checkout under a name of its own. What is not wanted is left out as whole files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from project.core import PACKAGE
from project.core.exports import EXPORTERS, export_table
from project.fork.checkout import CHECKOUT, TASKS, commit, new_folder, tidy

# Named one by one, so that data, runs and environments in the checkout stay behind.
COPIED = f"""{PACKAGE}/**/* configs/**/*.yaml tests/**/* docs/**/* benchmarks/*.py notebooks/*.ipynb .ci/*
    .github/**/* .vscode/settings.json .*ignore .pre-commit-config.yaml Dockerfile LICENSE* Makefile README.md
    pyproject.toml"""
NEVER = "*/__pycache__/* */fork/* */new.py */thin.py */thin/* tests/released/* tests/slow/detection.py"
# The files of each part. Its tests, and the configs, notebooks and scripts that use it, need no entry.
PARTS = {task: f"*/tasks/{task}[/.]* *configs/{task}.yaml" for task in TASKS}
# No other task reads those formats, or can be asked what to label.
PARTS["image"] += " */tfrecord.py */tar_shards.py */suggest[/.]* */best_model.ipynb"
OPTIONAL = """benchmarks/* */recipes/fashion_mnist.yaml */benchmark.py */json_schema.py .vscode/*
    */hdf5.py */tfrecord.py */dali.py */larc.py */lag.py */loss_scale.py */node_local.py */synthetic.py
    */callbacks/profile.py */tar_shards.py */metadata.py */path_list.py */voc.py */cityscapes.py
    */studies/* */cli/sweep.py tests/*/sweep.py */cli/compare.py */cli/lr_find.py docs/*sweeps.md
    */baseline.py */intervals.py */tta.py */explain.py */twins.py */projector.py */huggingface.py
    */ensemble.py */renames.py configs/*strong.yaml docs/draw_schedules.py
    */suggest[/.]* */familiarity.py */unknown.py docs/*photos_to_service.md tests/ray_nodes.py
    */tools/bundle/*"""
RECORD = """# How this copy was written. docs/guides/new.md shows how to update it from these two.
commit = "{commit}"
options = "{options}"
"""


def write_full(folder: Path, tasks: Sequence[str], lean: bool) -> None:
    with new_folder(folder, tasks) as (draft, name):
        kept, gone = chosen_files(tasks, lean)
        for path, content in kept.items():
            if path.name == "Makefile":
                example = min(tasks, key=TASKS.index)
                content = content.replace(b"--config image", f"--config {example}".encode())
            with suppress(UnicodeDecodeError):
                content = renamed(content.decode().replace("\r\n", "\n"), name, path.suffix).encode()
            target = draft.joinpath(*(name if part == PACKAGE else part for part in path.parts))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            target.chmod((CHECKOUT / path).stat().st_mode | 0o200)
        options = f"--tasks {','.join(tasks)}{' --lean' if lean else ''}"
        (draft / "template.toml").write_text(RECORD.format(commit=commit(), options=options))
        if gone:
            (draft / "tests/left_out.txt").write_text(renamed(_left_out(list(kept), gone), name))
        tidy(draft)


def chosen_files(tasks: Sequence[str], lean: bool) -> tuple[dict[Path, bytes], set[Path]]:
    """Those that are copied, with their content, and those that these options leave out."""
    found = (file for pattern in COPIED.split() for file in CHECKOUT.glob(pattern) if file.is_file())
    paths = sorted(file.relative_to(CHECKOUT) for file in found)
    files = {path: (CHECKOUT / path).read_bytes() for path in paths if not _matches(path, NEVER)}
    unwanted = " ".join([OPTIONAL if lean else "", *(PARTS[task] for task in TASKS if task not in tasks)])
    gone = {path for path in files if _matches(path, unwanted)}
    if "image" not in tasks:  # the tests of shared code train that task
        shared = (path for path in files if path.match("test_*.py") and "tasks" not in path.parts)
        gone |= {path for path in shared if re.search(rb"(?i)image|photos", files[path])}
    # The package does without its optional files. Any other file goes with what it uses, and may take more.
    uses = {path: _uses(path, content) for path, content in files.items() if path.parts[0] != PACKAGE}
    while True:
        missing = _names(gone)
        if not (more := {path for path in uses.keys() - gone if uses[path] & missing}):
            return {path: content for path, content in files.items() if path not in gone}, gone
        gone |= more


def _matches(path: Path, patterns: str) -> bool:
    subject = path.with_name(path.name.removeprefix("test_"))  # test_x.py goes with x.py
    return any(fnmatch(subject.as_posix(), pattern) for pattern in patterns.split())


def _uses(path: Path, content: bytes) -> set[str]:
    """The dotted names of what a script or a test imports, or a config or a notebook names."""
    text = content.decode() if path.suffix in (".py", ".yaml", ".ipynb") else ""
    imports = re.findall(r'(?m)(?:^|")from ([\w.]+) import (\([^)]*|.*)', text)
    names = {f"{module}.{name}" for module, given in imports for name in re.findall(r"\w+", given)}
    names |= {module for module, _ in imports}
    if path.suffix == ".yaml":
        names |= set(re.findall(rf"\b{PACKAGE}\.[\w.]+", text))
    if path.suffix == ".ipynb" or path.parts[0] == "docs":
        names |= {f"configs.{name}" for name in re.findall(r"(?:--config|sweep\(|fit\()\W+(\w+)", text)}
    return names


def _names(paths: set[Path]) -> set[str]:
    """The dotted names of these files, and those under which their classes are exported."""
    modules = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths}
    return modules | {
        f"{package}.{name}"
        for package in (PACKAGE, *EXPORTERS)
        for name, module in export_table(package).items()
        if module in modules
    }


def _left_out(kept: list[Path], gone: set[Path]) -> str:
    """The files, folders and classes for want of which a test of the copy is skipped."""
    folders = {folder for path in kept for folder in path.parents}
    tops = {min({path, *path.parents} - folders) for path in gone if not path.match("test_*.py")}
    classes = {name.rpartition(".")[2] for name in _names(gone) if re.search(r"\.[A-Z]\w*$", name)}
    return "\n".join([*sorted(path.as_posix() for path in tops), *sorted(classes), ""])


def renamed(text: str, name: str, suffix: str = "") -> str:
    """The word stays where it is English, in the table names of pyproject.toml, and in `new`'s command."""
    if suffix == ".md":  # only in code and in the targets of links
        return re.sub(r"(?s)```.*?```|`[^`]*`|\]\([^)]*", lambda code: renamed(code[0], name), text)
    spared = r"\n\[project\b|\[.project.\]\[|\bproject new\b"
    spared += r"|\b(?i:a|the|this|your|own|new|thin)\sproject\b(?![./]\w)"
    return re.sub(rf"({spared})|\b{PACKAGE}\b", lambda found: found[1] or name, text)
