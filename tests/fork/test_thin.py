import re
import tomllib
from pathlib import Path

import pytest

from project.fork.checkout import TASKS
from tests.fork.projects import call, commit, copy_checkout, edit
from tests.run import REPOSITORY, cli


@pytest.mark.parametrize("task", TASKS)
def test_a_thin_project_is_short_tidy_and_names_its_own_classes(task):
    cli(f"new my-birds --tasks {task} --thin")
    code = {path.name: path.read_text("utf-8") for path in Path("my-birds/my_birds").iterdir()}
    assert code.keys() == {"__init__.py", "__main__.py", "model.py", "data.py"}
    assert "".join(code.values()).count("\n") <= (400 if task == "image" else 500)
    assert code["model.py"] == (REPOSITORY / f"project/tasks/{task}/model.py").read_text("utf-8")
    for config in Path("my-birds/configs").iterdir():
        assert {"model", "data"} == set(re.findall(r"class_path: my_birds\.(\w+)", config.read_text("utf-8")))
    (library,) = tomllib.loads(Path("my-birds/pyproject.toml").read_text())["project"]["dependencies"]
    assert Path(library.removeprefix("project @ ").replace("{root:uri}", "my-birds")).is_file()
    call("ruff check --ignore-noqa", "my-birds"), call("ruff format --check", "my-birds")


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("new project --thin", "the library's name"),
        ("new a --thin --lean", "not allowed with"),
        ("new a --update --tasks image", "keeps its tasks"),
        ("new . --update", "no thin project"),
    ],
)
def test_what_cannot_be_meant_is_refused(line, refusal):
    assert refusal in cli(line, status=1).err
    assert not any(Path().iterdir())


def test_an_update_merges_marks_conflicts_and_spares_uncommitted_work():
    checkout, own = copy_checkout("checkout"), Path("my-birds").absolute()

    def update(status=0):
        return call(f"python -m project new {own} --update", checkout, status)

    call(f"python -m project new {own} --tasks image --thin", checkout)
    assert "git init" in update(status=1)
    edit(own / "configs/image.yaml", "max_epochs: 10", "max_epochs: 11")
    edit(own / "configs/finetune.yaml", "dropout: 0.2", "dropout: 0.3")
    edit(own / "pyproject.toml", '.whl",\n', '.whl",\n  "pandas",\n')
    (own / "Dockerfile").unlink()
    (own / "vendor/docs/notes.md").write_text("mine")
    (own / "configs/image.yaml").write_text((own / "configs/image.yaml").read_text(), newline="\r\n")
    commit(own)
    assert "up to date" in update()

    edit(checkout / "configs/image.yaml", "lr: 3e-3", "lr: 4e-3")
    edit(checkout / "configs/finetune.yaml", "dropout: 0.2", "dropout: 0.4")
    edit(checkout / "thin/Dockerfile", "slim", "bookworm")
    (checkout / "configs/strong.yaml").rename(checkout / "configs/stronger.yaml")
    (own / "notes.txt").write_text("mine")
    assert "uncommitted work: notes.txt" in update(status=1)
    assert "4e-3" not in (own / "configs/image.yaml").read_text()
    commit(own)
    said = dict(re.findall(r"(?m)^  (\S+): (\w+)", update(status=1)))
    assert said == {
        "Dockerfile": "changed",
        "configs/finetune.yaml": "CONFLICT",
        "configs/image.yaml": "merged",
        "configs/strong.yaml": "removed",
        "configs/stronger.yaml": "added",
        "pyproject.toml": "names",
        "vendor/": "replaced",
    }
    assert re.search("(?s)lr: 4e-3.*max_epochs: 11", (own / "configs/image.yaml").read_text())
    conflict = "<<<<<<< yours\n    dropout: 0.3\n=======\n    dropout: 0.4\n>>>>>>> template\n"
    assert conflict in (own / "configs/finetune.yaml").read_text()
    (wheel,) = own.glob("vendor/*.whl")
    assert f'{wheel.name}",\n  "pandas",' in (own / "pyproject.toml").read_text()
    assert not (own / "Dockerfile").exists()
    assert (own / "vendor/docs/notes.md").exists()
    assert b"lr: 4e-3\r\n" in (own / "configs/image.yaml").read_bytes()


def test_an_older_checkout_updates_nothing():
    checkout, own = copy_checkout("checkout"), Path("my-birds").absolute()
    commit(checkout), edit(checkout / "configs/image.yaml", "lr: 3e-3", "lr: 4e-3"), commit(checkout)
    call(f"python -m project new {own} --tasks image --thin", checkout), commit(own)
    call("git checkout -q HEAD~1", checkout)
    assert "git pull" in call(f"python -m project new {own} --update", checkout, status=1)
