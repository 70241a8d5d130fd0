"""The checkpoint file: Lightning's dictionary of plain data and tensors, with a format version."""

import errno
import io
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import CheckpointIO

from project.core.errors import UserError, require
from project.core.files import FORMATS, expand, write_atomically
from project.core.sweep import only_checkpoint
from project.core.trust import trust_options, within
from project.core.unopened import load_without

FORMAT_VERSION = 2
CUT_SHORT = "before_epoch_end.ckpt"
_trusted: ContextVar[Sequence[str]] = ContextVar("trusted", default=())


class DamagedCheckpointError(UserError):
    pass


class UntrustedError(UserError):
    def __init__(self, path: Path, modules: list[str]) -> None:
        super().__init__(
            f"{path} holds Python objects, which could run code. It was not loaded. If it is your own, add "
            f"{trust_options(modules)} (in Python: trust={modules})."
        )
        self.modules = modules


def find_checkpoint(path: str | Path) -> Path:
    """The file that `path` means. A run folder means its best checkpoint, or else its last."""
    path = expand(path)
    path = only_checkpoint(path)
    if not path.is_dir():
        require(path.is_file(), f"There is no checkpoint at {path}.")
        return path
    for name in ("checkpoints/best.ckpt", "checkpoints/last.ckpt", "best.ckpt", "last.ckpt"):
        if (path / name).is_file():
            return path / name
    raise UserError(f"{path} holds no checkpoint. Name a run folder or a .ckpt file.")


def periodic_name(epoch: int, step: int) -> str:
    return f"epoch{epoch:03}_step{step:07}"


def step_in_name(path: Path) -> int | None:
    step = path.stem.partition("_step")[2]
    return int(step) if step.isdecimal() else None


def periodic_checkpoints(folder: Path) -> list[Path]:
    """The newest first."""
    found = [(step, path) for path in folder.glob("epoch*.ckpt") if (step := step_in_name(path)) is not None]
    return [path for _, path in sorted(found, reverse=True)]


@contextmanager
def trusting(modules: Sequence[str]) -> Iterator[None]:
    """Within this block, a checkpoint may hold Python objects of these modules."""
    token = _trusted.set([*_trusted.get(), *([modules] if isinstance(modules, str) else modules)])
    try:
        yield
    finally:
        _trusted.reset(token)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU. No code in the file is run, unless the user is `trusting` it.

    Hyperparameters that are not trusted stay `Unopened`. The key `unopened` then holds the error for whoever
    needs them.
    """
    path = find_checkpoint(path)
    require(
        path.suffix.lower() not in FORMATS - {".ckpt", ".pt", ".pth"} or zipfile.is_zipfile(path),
        f"{path} is a {path.suffix} file, not a checkpoint. Name the run's folder, or a .ckpt file in it.",
    )
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not verify the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = _load(path)
    except UserError:
        raise
    except Exception as error:  # a damaged file can fail in nearly any way
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EIO, errno.ESTALE):
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        raise DamagedCheckpointError(f"{path} is damaged, or is not a checkpoint.") from error
    if not (isinstance(checkpoint, dict) and "pytorch-lightning_version" in checkpoint):
        raise UserError(
            f"{path} is no checkpoint of Lightning's. Give a backbone's weights as model.pretrained."
        )
    version = checkpoint.get("format_version", 0)
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this code reads up to {FORMAT_VERSION}. Update the code.",
    )
    return checkpoint


def _load(path: Path) -> object:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        if not (named := torch.serialization.get_unsafe_globals_in_checkpoint(path)):
            raise
    if modules := sorted({name.partition(".")[0] for name in named if not within(name, _trusted.get())}):
        refusal = UntrustedError(path, modules)
        if (checkpoint := load_without(named, path)) is None:
            raise refusal
        return checkpoint | {"unopened": refusal}
    return torch.load(path, map_location="cpu", weights_only=False)


def modules_to_trust(path: Path) -> list[str]:
    """Those without which a checkpoint cannot be read."""
    try:
        if torch.serialization.get_unsafe_globals_in_checkpoint(path):
            _load(path)
    except UntrustedError as error:
        return error.modules
    return []


def load_weights(model: torch.nn.Module, checkpoint: dict[str, Any]) -> None:
    try:
        model.load_state_dict(checkpoint["state_dict"], getattr(model, "strict_loading", True))
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:300]
        raise UserError(f"The checkpoint's weights do not fit this model. {reason}") from error


def data_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The data module's state in a checkpoint. Lightning files it under the class's name."""
    return checkpoint.get((checkpoint.get("data") or {}).get("class_path", "").rpartition(".")[2], {})


def write_checkpoint(checkpoint: dict[str, Any], *paths: Path) -> None:
    """Write full copies, not links, so that damage to one file leaves the others whole."""
    buffer = io.BytesIO()  # torch reports a full disk obscurely, so it never sees the file
    torch.save(checkpoint | {"format_version": FORMAT_VERSION}, buffer)
    with buffer.getbuffer() as content:
        for path in paths:
            write_atomically(path, content)


def copy_checkpoint(source: Path, target: Path) -> None:
    write_atomically(target, source.read_bytes())


class AtomicCheckpointIO(CheckpointIO):
    """Makes Lightning's own saving and loading go through this module."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
