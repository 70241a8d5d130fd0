"""The formats that are not read, each with its way out."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAGIC_WITHIN = 132  # bytes at the start of a file
TABLE = "a CSV file with the columns path,label"
TIMELINE = "a CSV file with the columns path,start,end,label: a row for each segment, with times in seconds"
_OBJECT = re.compile(r"""\[?\s*\{\s*["'][^"']*["']\s*:""")
_TWO_TIMES = re.compile(r"(?<![\w.])(\d++(?:[.:,]\d++)*+),?\s++(\d++(?:[.:,]\d++)*+)(?!\w)")


class Format(NamedTuple):
    name: str
    way_out: str
    suffixes: str = ""
    magic: tuple[int, bytes] | None = None  # where a file of any name shows it, and by what

    def refusal(self, subject: object) -> str:
        """`subject` is the file or folder that holds this format."""
        return f"{subject} holds {self.name}, which cannot be read. {self.way_out}"


# These are known by what a table says.
NESTED = Format("nested JSON", f"Write {TABLE}, or path,start,end,label for the timed segments of videos.")
EVENTS = Format("a row for each start and each stop", f"Put both in one row. Write {TIMELINE}.")
TIMES = Format(
    "labels with times in them", f"Write {TIMELINE}. Leave out what is ambiguous, and it stays unlabelled."
)
JOINED = Format(
    "a list that is joined to others by ids",
    f"Join the lists into {TABLE}, and perhaps split, which says train, val or test. Or, if the files lie in "
    "a folder for each class, name the folder above those with --data.root.",
)
# These are known by a file's name or its first bytes.
FORMATS = [
    Format(
        "DICOM",
        "Convert the scans to PNG, with pydicom.pixel_array and Pillow. docs/guides/data.md has a script.",
        ".dcm .dicom .ima",
        (128, b"DICM"),
    ),
    Format("volumes", "Save their slices as PNG.", ".nii .nrrd .mha .mhd .czi .nd2 .lif"),
    Format("camera raw images", "Export them as JPEG or TIFF.", ".cr2 .cr3 .nef .arw .dng .raf .orf .rw2"),
    Format("JPEG 2000, JPEG XL or OpenEXR", "Convert the images to PNG.", ".jp2 .j2k .jxl .exr"),
    Format(
        "Parquet",
        "Open it with pyarrow.parquet.read_table, write each row's bytes to a file of its own, and list the "
        f"files in {TABLE}. docs/guides/data.md has a script.",
        ".parquet",
        (0, b"PAR1"),
    ),
    Format(
        "arrays or records",
        f"Save each sample as a file of its own, and list the files in {TABLE}.",
        ".arrow .feather .npz .mat .pkl .pickle .mdb",
    ),
    Format("a spreadsheet", "Save it as CSV.", ".xlsx .xlsm .xls .ods .numbers"),
    Format("annotations in XML", NESTED.way_out, ".xml .eaf"),
    Format("an archive", "Unpack it, and name the folder.", ".zip .7z .rar"),
]
SUFFIXES = frozenset(suffix for known in FORMATS for suffix in known.suffixes.split())


def by_name(names: Iterable[str]) -> Format | None:
    """The first of the formats that any of these file names, or suffixes, shows."""
    suffixes = {"." + name.lower().removesuffix(".gz").rpartition(".")[2] for name in names if "." in name}
    return next((known for known in FORMATS if suffixes.intersection(known.suffixes.split())), None)


def why_no_image(name: object, start: bytes) -> str:
    """For a file that no decoder knows. `start` is its first `MAGIC_WITHIN` bytes."""
    shown = (known for known in FORMATS if known.magic and start[known.magic[0] :].startswith(known.magic[1]))
    known = next(shown, None) or by_name([str(name)])
    return known.refusal(name) if known else f"{name} is not an image in a known format."


def is_nested(cell: str) -> bool:
    return bool(_OBJECT.match(cell))


def hold_times(labels: Sequence[str]) -> bool:
    """Whether most labels hold a start and an end, as `jump 1.5 4.0` does."""
    pairs = [_TWO_TIMES.findall(label) for label in labels if label]
    timed = [own for own in pairs if not all((start + end).isdecimal() for start, end in own)]
    times = {time for own in timed for pair in own for time in pair}
    return 2 * len(timed) > len(pairs) and not times <= {"0.0", "1.0"}  # those are marks
