"""Layouts made of empty files: a source lists samples without opening them."""

from pathlib import Path

from project.data.images import IMAGES
from project.data.index import SPLITS
from project.data.sources.layouts import shared_layouts
from project.data.sources.source import TableSettings, choose_source


def touch(*names):
    for name in names:
        write(name)


def write(name, *lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return Path(name)


def read(root, kind=IMAGES, **settings):
    return choose_source(Path(root), None, shared_layouts(kind, TableSettings(**settings)))[1]()


def labels(index):
    assert all(index.path(row).exists() for row in range(len(index)))
    return {index.name(row): index.label(row) for row in range(len(index))}


def splits(index):
    return {index.name(row): split for split in SPLITS for row in index.rows(split)}
