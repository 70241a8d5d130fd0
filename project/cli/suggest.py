"""Say which images to label next."""

import logging
import os
import shlex
from pathlib import Path

from project.cli.arguments import ConfigParser, Request
from project.core import PROGRAM
from project.core.errors import require, require_range
from project.core.files import expand, require_apart
from project.core.launch import torchrun_shape

log = logging.getLogger(__name__)
parser = ConfigParser(__doc__)
parser.add_path("--input", "a folder of images, or a CSV file that lists them")
parser.add_argument("--count", type=int, default=20, metavar="N", help="images to add (default: 20)")
parser.add_path("--output", "the table to fill in; if it exists, it is appended to (default: labels.csv)")


def run(request: Request) -> None:
    output = expand(request.output or "labels.csv")
    require(request.input, "suggest needs --input: a folder of images, or a CSV file that lists them.")
    require_range("--count", request.count, 1)
    require(output.suffix.lower() in (".csv", ".tsv"), f"--output must end in .csv, and {output} does not.")
    require(output.is_file() or not output.exists(), f"{output} is not a file. Name another --output.")
    require_apart(output, request.input)
    require(not torchrun_shape(), "suggest runs on one process. Start it without torchrun.")

    from project.cli.inputs import overrides_of
    from project.engine.config import read_config, read_layers
    from project.tools.suggest.ask import suggest

    # Not `config_of`, which refuses an output that is `data.root`.
    config = read_config(read_layers(request.config, overrides_of(request)))
    suggest(config, Path(os.path.abspath(expand(str(request.input)))), request.count, output)
    words = [word for file in request.config for word in ("--config", file)]
    words += [word for key, value in request.keys if key != "data.root" for word in (f"--{key}", value)]
    train = shlex.join([*words, "--data.root", str(output)])
    log.info(f"Type the labels and save the table. Then ask again, or train:\n  {PROGRAM} fit {train}")
