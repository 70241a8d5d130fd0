"""Reading and writing files without surprises."""

import codecs
import logging
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from project.core import PACKAGE
from project.core.errors import UserError

log = logging.getLogger(__name__)
PARTIAL_SUFFIX = ".partial"
URL, FLATTENED_URL = (re.compile(rf"[a-zA-Z][a-zA-Z0-9+.-]+:{slashes}") for slashes in ("//", "/"))
FORMATS = {".ckpt", ".csv", ".jpeg", ".jpg", ".json", ".jsonl", ".npy", ".npz", ".onnx", ".parquet", ".pdf"}
FORMATS |= {".png", ".pt", ".pth", ".safetensors", ".svg", ".tsv", ".xlsx", ".yaml"}


def expand(path: str | os.PathLike[str]) -> Path:
    """Every path that a user names comes through here."""
    text = os.fspath(path)
    # `Path` has already made one slash of a URL's two.
    if URL.match(text) or (FLATTENED_URL.match(text) and isinstance(path, Path) and not path.exists()):
        raise UserError(f"{text} is a URL, not a local path. Mount it as a folder, or copy the files.")
    return Path(os.path.expanduser(text))


def open_content(path: Path) -> BinaryIO:
    """Open a file that has something in it, or raise OSError. Opening a pipe would wait for ever."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        raise OSError("the file is empty" if stat.S_ISREG(status.st_mode) else "it is not a file")
    return path.open("rb")


def default_cache_dir() -> Path:
    return expand(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / PACKAGE


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message about `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or choose a writable folder."
        ) from error


def partial_path(path: Path) -> Path:
    """Where `path` is drafted: a sibling, because a rename is atomic only within one file system."""
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Write a file that has its old content or all of the new, whenever the process or the power fails."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
        with writing(path), path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    partial = partial_path(target)
    try:
        with writing(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
            _sync_folder(target.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Fill a folder that appears whole or not at all. If another process is quicker, its folder stays."""
    draft = partial_path(folder)
    try:
        with writing(folder):
            draft.mkdir(parents=True)
            yield draft
        with suppress(OSError):
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    with atomic(path) as file:
        file.write(to_utf8(content) if isinstance(content, str) else content)


def to_utf8(text: str) -> bytes:
    """Bytes of a file's name that are no text are spelled out, so that the result is always valid."""
    return text.encode(errors="backslashreplace")


def require_apart(output: str | Path | None, *inputs: str | Path | None) -> None:
    """Refuse to write a result over a file that the command reads."""
    if output and os.path.realpath(expand(output)) in {os.path.realpath(expand(p)) for p in inputs if p}:
        raise UserError(f"The result would overwrite its own input, {output}. Name another output.")


def output_path(name: str, *suffixes: str) -> Path:
    """For a result in the format of these suffixes. A name that promises another format is questioned."""
    path = expand(name)
    if path.suffix.lower() in FORMATS.difference(suffixes):
        log.warning(f"{path} will hold a {suffixes[0]} file, whatever its name says.")
    return path


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def text_encoding(path: Path) -> str:
    """The encoding of a text file as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""
    with path.open("rb") as file:
        chunk = file.read(1 << 20)
        if chunk.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if b"\0" in chunk[:2]:
            return "utf-16-be" if chunk[0] == 0 else "utf-16-le"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while chunk:
                decoder.decode(chunk)
                chunk = file.read(1 << 20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a missing or undecodable text file into a message about `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error


def read_text(path: Path, max_bytes: int) -> str:
    with reading(path):
        if (size := path.stat().st_size) > max_bytes:
            raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        if path.is_fifo():
            raise UserError(f"{path} is a pipe, which can be read only once. Save its content as a file.")
        with path.open(encoding=text_encoding(path)) as file:
            return file.read(size)
