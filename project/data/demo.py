"""Where a data module's demo data is kept."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pytorch_lightning.utilities.seed import isolate_rng

from project.core.files import atomic_folder, partial_path, writing
from project.core.seeds import reseed


def demo_folder(parent: Path, name: str | None, write: Callable[[Path], None]) -> Path:
    """A demo with a name is written once. Any other is written each time, and named after its content."""
    if name:
        if not (parent / name).exists():
            with atomic_folder(parent / name) as draft:
                write(draft)
        return parent / name
    draft = partial_path(parent / "demo")
    try:
        with writing(parent), isolate_rng(include_cuda=False):
            draft.mkdir(parents=True)
            reseed(0)  # every command and process must get the same data
            write(draft)
        folder = parent / _digest(draft)
        with suppress(OSError):  # it is there already
            draft.rename(folder)
        return folder
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _digest(folder: Path) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        digest.update(bytes(path.relative_to(folder)) + path.read_bytes())
    return digest.hexdigest()
