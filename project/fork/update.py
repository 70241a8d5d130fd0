"""Bringing a thin project up to this checkout: a new wheel, and our changes merged with the owner's."""

import logging
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from project.core import PACKAGE
from project.core.errors import UserError, require, some
from project.core.files import reading, write_atomically
from project.fork.checkout import CHECKOUT, commit, require_checkout
from project.fork.thin import Copied, render

log = logging.getLogger(__name__)
CONFLICT = "CONFLICT"


def update(folder: Path) -> None:
    require_checkout()
    wheels = list(folder.glob(f"vendor/{PACKAGE}-*.whl"))
    require(
        wheels,
        f"{folder} is no thin project, which has the library's wheel in vendor/. A full copy is updated with "
        "git, as docs/guides/new.md says.",
    )
    _require_committed(folder)
    require(
        len(wheels) == 1, f"{folder / 'vendor'} has several wheels. Keep the one that pyproject.toml names."
    )
    old = Copied.read(wheels[0])
    _require_newer_checkout(old.commit)
    with TemporaryDirectory() as scratch:
        new = render(Path(scratch), old.name, old.tasks)
        if (new.wheel, new.files) == (old.wheel, old.files):
            log.info(f"{folder} is up to date.")
            return
        merged = {path: _merge(folder, path, old, new) for path in sorted(old.files | new.files)}
        for path, (text, outcome) in merged.items():
            if outcome and text is None:
                (folder / path).unlink(missing_ok=True)
            elif outcome and text is not None:
                has_crlf = (folder / path).exists() and b"\r\n" in (folder / path).read_bytes()
                write_atomically(folder / path, text.replace("\n", "\r\n") if has_crlf else text)
        wheels[0].unlink()
        for page in old.pages:
            (folder / page).unlink(missing_ok=True)
        shutil.copytree(Path(scratch, "vendor"), folder / "vendor", dirs_exist_ok=True)
    outcomes = {path: outcome for path, (_, outcome) in merged.items() if outcome}
    outcomes["vendor/"] = f"replaced, from commit {old.commit[:7] or '?'} to {new.commit[:7] or '?'}"
    log.info("\n".join(f"  {path}: {outcome}" for path, outcome in outcomes.items()))
    log.info(f"In {folder}, `git diff` shows the changes, and `make test` installs and tries them.")
    if conflicts := [path for path, outcome in outcomes.items() if outcome == CONFLICT]:
        raise UserError(
            f"You and the template have changed the same lines of {some(conflicts)}. In each, keep one side "
            "of what stands between <<<<<<< and >>>>>>>. The rest of the update is done."
        )


def _require_committed(folder: Path) -> None:
    """Then git can undo an update."""
    status = _git(folder, "status", "--porcelain", "--", ".")
    is_tracked = not status.returncode and _git(folder, "ls-files", "pyproject.toml").stdout
    require(
        is_tracked, f"{folder} is not under git. There, run: git init && git add -A && git commit -m Start"
    )
    changed = [line[3:] for line in status.stdout.splitlines()]
    require(not changed, f"{folder} has uncommitted work: {some(changed)}. Commit or remove it first.")


def _require_newer_checkout(earlier: str) -> None:
    """An update from an older one would undo fixes. A commit that it does not know may be newer."""
    if earlier and commit() and _git(CHECKOUT, "merge-base", "--is-ancestor", earlier, "HEAD").returncode:
        raise UserError(
            f"The project is from commit {earlier[:7]}, which {CHECKOUT} does not contain. Update that "
            "checkout first, with git pull, or git fetch --unshallow if it is a shallow clone."
        )


def _merge(folder: Path, path: str, old: Copied, new: Copied) -> tuple[str | None, str]:
    """A file's text, or None if there is to be no such file; and what has happened to it, if anything."""
    with reading(folder / path):
        on_disk = (folder / path).read_text("utf-8") if (folder / path).exists() else None
    # The wheel's name is changed on all sides first, or each update would clash with a dependency beside it.
    own, base = (text and text.replace(old.wheel, new.wheel) for text in (on_disk, old.files.get(path)))
    theirs = new.files.get(path)
    if theirs in (base, own):
        return own, "" if own == on_disk else "names the new wheel"
    if own == base:
        return theirs, "removed" if theirs is None else "added" if own is None else "updated"
    if own is None:
        return own, "changed in the template, but you have deleted it"
    if theirs is None:
        return own, "kept, though the template has dropped it"
    with TemporaryDirectory() as scratch:
        sides = {"yours": own, "as copied": base or "", "template": theirs}
        for name, text in sides.items():
            write_atomically(Path(scratch, name), text)
        result = _git(Path(scratch), "merge-file", "--stdout", *sides)
    require(0 <= result.returncode < 128, f"git cannot merge {path}: {result.stderr}")
    return result.stdout, CONFLICT if result.returncode else "merged with your changes"


def _git(folder: Path, *words: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(["git", *words], cwd=folder, capture_output=True, encoding="utf-8")
    except FileNotFoundError as error:
        raise UserError("An update needs git. Install it.") from error
