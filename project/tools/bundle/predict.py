"""Label images with the model in this folder, without torch."""

import argparse
import csv
import io
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from project.tools.bundle.model import Model, Row
from project.tools.bundle.pixels import UnreadableError

SUFFIXES = ".jpg .jpeg .jpe .jfif .mpo .png .gif .bmp .tif .tiff .webp .avif .ppm .pgm .pbm .heic .heif"
LITTER = re.compile(r"\..*|__macosx|__pycache__|@eadir|\$recycle\.bin", re.IGNORECASE)
FORMULA = re.compile(r"(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)'*[=+\-@\t\r]")  # a spreadsheet runs these


class Input(NamedTuple):
    path: Path
    name: Path  # within its folder or table
    shown: str


def find_inputs(path: Path) -> list[Input]:
    """One image, all below a folder, or those in the `path` column of a table."""
    if path.is_dir():
        found = [Input(file, file.relative_to(path), str(file)) for file in _walk(path, [])]
    elif path.suffix.lower() == ".csv":
        with path.open(newline="", encoding="utf-8-sig") as table:
            names = [row["path"] for row in csv.DictReader(table) if row.get("path")]
        found = [Input(path.parent / name, Path(name), name) for name in names]
    elif path.exists():
        found = [Input(path, Path(path.name), str(path))]
    else:
        raise ValueError(f"There is no file or folder {path}.")
    if not found:
        raise ValueError(f"{path} holds no images{'' if path.is_dir() else ' in a column named path'}.")
    return found


def _walk(folder: Path, above: list[Path]) -> Iterator[Path]:
    """In natural order, with `2` before `10`, and without following a link back up."""

    def order(path: Path) -> tuple[bool, list[int | str], str]:
        parts = re.split("([0-9]+)", path.name)
        return (
            path.is_dir(),
            [int(part) if place % 2 else part for place, part in enumerate(parts)],
            path.name,
        )

    above = [*above, folder.resolve()]
    for path in sorted((own for own in folder.iterdir() if not LITTER.fullmatch(own.name)), key=order):
        if not path.is_dir():
            yield from [path] if path.suffix.lower() in SUFFIXES.split() else []
        elif not any(own.is_relative_to(path.resolve()) for own in above):
            yield from _walk(path, above)


def mask_names(inputs: list[Input]) -> list[str]:
    """Inputs that share a stem keep their own suffixes."""
    paths = [Path(*[p for p in own.name.parts if p not in (own.name.anchor, "..")] or "_") for own in inputs]
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
    names: dict[str, str] = {}
    for path in paths:
        name = (path if stems[str(path.with_suffix("")).casefold()] > 1 else path.with_suffix("")).as_posix()
        while name.casefold() in names:
            name += f"_{len(names) + 1}"
        names[name.casefold()] = f"{name}.png"
    return list(names.values())


def predict(model: Model, paths: Sequence[Path], output: Path, top_k: int, unknown: bool) -> list[Row]:
    """Write a table, or a folder of masks with their table. An unreadable image gets an `error`."""
    model.check_options(top_k, unknown)
    inputs, is_dense = [own for path in paths for own in find_inputs(path)], model.about["dense"]
    table, names = output / "predictions.csv" if is_dense else output, mask_names(inputs)
    masks = [output / name for name in names if is_dense]
    sources = {os.path.realpath(path) for path in [*paths, *(own.path for own in inputs)]}
    if sources & set(map(os.path.realpath, [table, *masks])) or table.is_dir():
        raise ValueError(f"The result would overwrite an input or a folder at {output}. Name another output.")
    if not table.exists() and any(mask.exists() for mask in masks):
        raise ValueError(f"The masks would overwrite images in {output}. Name another output.")
    table.parent.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    for own, name in zip(inputs, names, strict=True):
        try:
            if not own.path.is_file():  # opening a pipe would wait for ever
                raise UnreadableError("there is no such file")
            row = model(own.path, top_k, unknown)
        except (UnreadableError, OSError) as error:
            row = {"error": f"{own.shown} cannot be read: {error}."}
        if isinstance(mask := row.get("mask"), Image.Image):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            table.touch()  # so that a run that is interrupted can be repeated
            mask.save(output / name)
            row["mask"] = name
        rows.append({"path": own.shown} | row)
    write_table(table, rows)
    return rows


def write_table(path: Path, rows: list[Row]) -> None:
    """CSV, or JSON if the name ends in .json or .jsonl."""
    usual = next((list(row) for row in rows if "error" not in row), ["path", "label", "confidence"])
    columns, text = usual + ["error"] * any("error" in row for row in rows), io.StringIO()
    if (suffix := path.suffix.lower()) in (".json", ".jsonl"):
        lines = [json.dumps({name: row.get(name) for name in columns}, ensure_ascii=False) for row in rows]
        text.write("\n".join(lines) + "\n" if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]\n")
    else:
        for line in [columns, *(map(row.get, columns) for row in rows)]:
            csv.writer(text).writerow(f"'{cell}" if FORMULA.match(str(cell)) else cell for cell in line)
    path.write_bytes(text.getvalue().encode(errors="backslashreplace"))


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="an image, a folder or a CSV file"
    )
    parser.add_argument("--output", type=Path, help="a CSV or JSON file; for masks, a folder")
    parser.add_argument("--top_k", type=int, default=1, metavar="K", help="classes to write for each image")
    parser.add_argument("--unknown", type=str.lower, choices=["true", "false"], help="add familiarity")
    options, model = parser.parse_args(words), Model()
    output = options.output or Path("predictions" if model.about["dense"] else "predictions.csv")
    try:
        rows = predict(model, options.inputs, output, options.top_k, options.unknown == "true")
    except (ValueError, OSError, csv.Error) as error:
        sys.exit(f"error: {error}")
    failures = sum("error" in row for row in rows)
    print(f"Wrote the predictions for {len(rows) - failures:,} inputs to {output}.", file=sys.stderr)
    if failures:
        sys.exit(f"error: {failures:,} of {len(rows):,} inputs could not be read. The error column says why.")


if __name__ == "__main__":
    main()
