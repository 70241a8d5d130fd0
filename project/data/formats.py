"""The formats that are not read, each with its way out."""

from collections.abc import Iterable
from typing import NamedTuple

MAGIC_WITHIN = 132  # bytes at the start of a file


class Format(NamedTuple):
    name: str
    way_out: str  # {table} stands for the table that the task reads
    suffixes: str = ""
    magic: tuple[int, bytes] | None = None  # where a file of any name shows it, and by what

    def refusal(self, subject: object, noun: str = "images") -> str:
        """`subject` is a file or folder that holds this format, and `noun` what the task's samples are."""
        table = "a CSV file with the columns path,label"
        if noun == "videos":
            table = f"{TIMELINE}, or path,label for whole videos"
        return f"{subject} holds {self.name}, which cannot be read. {self.way_out.format(table=table)}"


TIMELINE = "a CSV file with the columns path,start,end,label: a row for each segment, with times in seconds"
# These are known by what a table says, not by a file's name.
NESTED = Format("nested JSON", "Write {table}.")
EVENTS = Format(
    "a list of events, with a row for each start and each stop", f"Put both in one row, in {TIMELINE}."
)
TIMES = Format(
    "times among its labels", f"Write {TIMELINE}. Leave out what is ambiguous, and it stays unlabelled."
)
JOINED = Format(
    "a list that is joined to others by ids",
    "Join the lists by their ids into {table}, and perhaps split. Or, if the files lie in a folder for each "
    "class, name the folder above those with --data.root.",
)
FORMATS = [
    Format(
        "DICOM",
        "Convert the scans to PNG, with pydicom.pixel_array and Pillow. docs/data.md has a script.",
        ".dcm .dicom .ima",
        (128, b"DICM"),
    ),
    Format("volumes", "Save their slices as PNG.", ".nii .nrrd .mha .mhd .czi .nd2 .lif"),
    Format("camera raw images", "Export them as JPEG or TIFF.", ".cr2 .cr3 .nef .arw .dng .raf .orf .rw2"),
    Format("JPEG 2000, JPEG XL or OpenEXR", "Convert the images to PNG.", ".jp2 .j2k .jxl .exr"),
    Format(
        "Parquet",
        "Open it with pyarrow.parquet.read_table, write each row's bytes to a file of its own, and list the "
        "files in {table}. docs/data.md has a script.",
        ".parquet",
        (0, b"PAR1"),
    ),
    Format(
        "arrays or records",
        "Save each sample as a file of its own, and list the files in {table}.",
        ".arrow .feather .npz .mat .pkl .pickle .mdb",
    ),
    Format("a spreadsheet", "Save it as CSV.", ".xlsx .xlsm .xls .ods .numbers"),
    Format("annotations in XML", "Write {table}.", ".xml .eaf"),
    Format("an archive", "Unpack it, and name the folder.", ".zip .7z .rar"),
]


def by_name(names: Iterable[str]) -> Format | None:
    """The first of the formats that any of these file names, or suffixes, shows."""
    suffixes = {"." + name.lower().removesuffix(".gz").rpartition(".")[2] for name in names if "." in name}
    return next((known for known in FORMATS if suffixes.intersection(known.suffixes.split())), None)


def why_no_image(name: object, start: bytes) -> str:
    """For a file that no decoder knows. `start` is its first `MAGIC_WITHIN` bytes."""
    shown = (known for known in FORMATS if known.magic and start[known.magic[0] :].startswith(known.magic[1]))
    known = next(shown, None) or by_name([str(name)])
    return known.refusal(name) if known else f"{name} is not an image in a known format."
