"""Where a data module's demo data is kept."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from pytorch_lightning.utilities.seed import isolate_rng

from project.core.files import atomic_folder, partial_path, writing
from project.core.seeds import reseed

log = logging.getLogger(__name__)


class HasDemo(Protocol):
    cache_dir: Path

    def write_demo(self, folder: Path) -> None: ...
    def demo_root(self, folder: Path) -> Path: ...


def demo_root(data: HasDemo) -> Path:
    # An inherited name belongs to the inherited demo.
    owners = [vars(data), *map(vars, type(data).__mro__)]
    name = next(own for own in owners if own.keys() & {"demo_name", "write_demo"}).get("demo_name")
    folder = demo_folder(data.cache_dir / "demo", name, data.write_demo)
    log.info(f"Using the demo data in {folder}. Name your own with --data.root.")
    return data.demo_root(folder)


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
