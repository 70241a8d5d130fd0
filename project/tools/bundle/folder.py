"""Putting a bundle in its place. Only files that an earlier export wrote are ever replaced."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from project.core.errors import UserError, require, some
from project.core.files import PARTIAL_SUFFIX, partial_path, reading, writing

MANIFEST, KEY = "bundle.json", "exported_files"
WEIGHTS = ("model.onnx", "model.onnx.data", "familiarity.npz")  # nobody edits these


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill. Its files move to `folder` if the block ends well."""
    _earlier_files(folder)  # now, and not only once the work is done
    is_new = not folder.exists()
    # Within a folder that exists, because that may be a mount, or all that can be written to.
    draft = partial_path(folder if is_new else folder / "bundle")
    try:
        with writing(folder):
            draft.mkdir(parents=True)
            yield draft
            files = {file.name: _digest(file) for file in sorted(draft.iterdir())}
            (draft / MANIFEST).write_text(json.dumps({KEY: files}, indent=2) + "\n")
            if is_new:
                draft.rename(os.path.realpath(folder))
                return
            earlier = _earlier_files(folder)
            taken = [name for name in files if name not in earlier and os.path.lexists(folder / name)]
            require(not taken, f"{folder} has its own {some(taken)}. Move that away, or name another folder.")
            for name in [*files, MANIFEST]:
                (draft / name).replace(folder / name)
            for name in set(WEIGHTS).intersection(earlier).difference(files):
                (folder / name).unlink(missing_ok=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _earlier_files(folder: Path) -> dict[str, str]:
    """Those of the bundle that is there, with their digests. Refuses a folder where work would be lost."""
    with reading(folder):
        if not folder.exists():
            return {}
        require(folder.is_dir(), f"{folder} is a file. Name a folder for the bundle.")
        if all(own.name.endswith(PARTIAL_SUFFIX) for own in folder.iterdir()):
            return {}
        files = None
        with suppress(OSError, ValueError, KeyError, TypeError):
            files = json.loads((folder / MANIFEST).read_bytes())[KEY]
        if not isinstance(files, dict):
            raise UserError(f"{folder} is not empty, and is no bundle. Name a new folder.")
        texts = [own for own in folder.iterdir() if own.name in files and own.name not in WEIGHTS]
        edited = sorted(own.name for own in texts if _digest(own) != files[own.name])
    require(
        not edited,
        f"The changes to {some(edited)} in {folder} would be lost. Move what you have edited out of it, or "
        "name another folder.",
    )
    return files


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
