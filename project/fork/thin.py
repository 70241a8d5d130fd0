"""A thin project: the few files that its owner edits, over this library as a pinned wheel."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from project.core import PACKAGE
from project.core.errors import import_extra, require
from project.fork.checkout import CHECKOUT, TASKS, commit, new_folder, tidy

TEMPLATES = CHECKOUT / "thin"
RECORD = f"{PACKAGE}/fork/copied.json"  # within the wheel
FOR_THE_LIBRARY = ("dev", "bench", "notebooks")  # extras that a thin project does not pass on
Files = dict[str, str]  # text by path


@dataclass
class Copied:
    """What a thin project was given. Its wheel holds this, as the base of the next update's merge."""

    name: str
    tasks: list[str]
    commit: str
    wheel: str
    files: Files
    pages: list[str]  # of the manual, in vendor/

    @classmethod
    def read(cls, wheel: Path) -> "Copied":
        with zipfile.ZipFile(wheel) as archive:
            return cls(**json.loads(archive.read(RECORD)))


def write_thin(folder: Path, tasks: Sequence[str]) -> None:
    with new_folder(folder, tasks) as (draft, name):
        require(
            name != PACKAGE, f"{name} is the library's name. Name the folder otherwise, such as my-birds."
        )
        render(draft, name, sorted(set(tasks), key=TASKS.index))


def render(folder: Path, name: str, tasks: list[str]) -> Copied:
    """Fill an empty folder."""
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    library = [*_files_in(CHECKOUT / PACKAGE), *_files_in(CHECKOUT / "configs"), CHECKOUT / "pyproject.toml"]
    # pip installs a wheel anew only if its version is new.
    digest = hashlib.blake2b(b"".join(path.read_bytes() for path in library), digest_size=5).hexdigest()
    version = f"{settings['version']}+c{digest}"
    wheel = f"{PACKAGE}-{version}-py3-none-any.whl"
    extras = settings["optional-dependencies"].items()
    words = {
        "my_project": name,
        "LIBRARY.whl": wheel,
        "--config image": f"--config {tasks[0]}",
        '["image"]': json.dumps(tasks),  # the test's cases
        r"fit(\"image\"": rf"fit(\"{tasks[0]}\"",  # in the notebook
        "# EXTRAS\n": "".join(
            f"{key} = {json.dumps(own)}\n" for key, own in extras if key not in FOR_THE_LIBRARY
        ),
    }
    shared = [path for path in _files_in(TEMPLATES) if not path.is_relative_to(TEMPLATES / "tasks")]
    files = {path.relative_to(TEMPLATES).as_posix(): path.read_text("utf-8") for path in shared}
    files = {_replaced(path, words): _replaced(text, words) for path, text in files.items()}
    for task in tasks:
        files |= _task_files(task, name if len(tasks) == 1 else f"{name}.{task}")
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8", newline="\n")
    tidy(folder)
    scripts = shutil.ignore_patterns("*.py", "__pycache__")
    manual = shutil.copytree(CHECKOUT / "docs", folder / "vendor/docs", ignore=scripts)
    pages = [path.relative_to(folder).as_posix() for path in _files_in(manual)]
    tidied = {path: (folder / path).read_text("utf-8") for path in files}
    copied = Copied(name, tasks, commit(), wheel, tidied, pages)
    _build_wheel(folder / "vendor", library, version, copied)
    return copied


def _task_files(task: str, package: str) -> Files:
    """A task's model and data module, and the configs that name them."""
    own, folder = CHECKOUT / PACKAGE / "tasks" / task, package.replace(".", "/")
    data = TEMPLATES / "tasks" / task / "data.py"
    sources = {"model": own / "model.py", "data": data if data.exists() else own / "data.py"}
    files = {f"{folder}/{part}.py": path.read_text("utf-8") for part, path in sources.items()}
    files |= {f"{folder}/__init__.py": ""} if "." in package else {}
    homes = {
        name: f"{package}.{part}.{name}"
        for part in sources
        for name in re.findall(r"(?m)^class (\w+)", files[f"{folder}/{part}.py"])
    }
    for path in sorted(CHECKOUT.glob("configs/*.yaml")):
        text = path.read_text("utf-8")
        renamed = re.sub(rf"\b{PACKAGE}(?:\.\w+)*\.(\w+)", lambda found: homes.get(found[1], found[0]), text)
        if f"{package}.model." in renamed:
            words = {f"-m {PACKAGE}": f"-m {package.partition('.')[0]}", " docs/": " vendor/docs/"}
            files[f"configs/{path.name}"] = _replaced(renamed, words)
    return files


def _build_wheel(target: Path, library: list[Path], version: str, copied: Copied) -> None:
    import_extra("hatchling", "dev", "new --thin")
    with TemporaryDirectory() as scratch:
        for path in [*library, CHECKOUT / "README.md"]:
            (copy := scratch / path.relative_to(CHECKOUT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        settings = Path(scratch, "pyproject.toml")
        text = re.sub(r'(?m)^version = ".*"', f'version = "{version}"', settings.read_text("utf-8"))
        settings.write_text(text, "utf-8")
        Path(scratch, RECORD).write_text(json.dumps(asdict(copied), indent=1), "utf-8")
        build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", str(target)]
        done = subprocess.run(build, cwd=scratch, capture_output=True, text=True)
    require(
        (target / copied.wheel).exists(), f"The library in {CHECKOUT} cannot be built: {done.stderr[-500:]}"
    )


def _files_in(folder: Path) -> list[Path]:
    """Without those in `__pycache__` and other tools' caches."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if not re.search("cache_*/", path.relative_to(folder).as_posix()))


def _replaced(text: str, words: dict[str, str]) -> str:
    return re.sub("|".join(map(re.escape, words)), lambda found: words[found[0]], text)
