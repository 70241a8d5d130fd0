"""Suggest a learning rate."""

import logging

from project.cli.arguments import ConfigParser, Request
from project.core.errors import require
from project.core.files import expand, write_atomically

log = logging.getLogger(__name__)
parser = ConfigParser(__doc__)
parser.add_path("--output", "a picture of the loss at each rate (default: lr_find.png)")


def run(request: Request) -> None:
    from project.cli.inputs import config_of
    from project.studies.lr_find import lr_find

    output = expand(request.output or "lr_find.png")
    require(output.suffix == ".png", f"--output must end in .png, and {output} does not.")
    found = lr_find(config_of(request))
    write_atomically(output, found.draw())
    log.info(f"Tried {len(found.rates)} rates, from {found.rates[0]:.2g} to {found.rates[-1]:.2g}: {output}")
    if (rate := found.suggestion()) is None:
        log.warning("The loss fell at no rate. Check the labels, or try a larger batch.")
    elif found.key:
        log.info(f"Suggested: --{found.key} {rate:g}")
    else:
        log.info(f"Suggested: {rate:g}. No key of the config holds the rate: set it in configure_optimizers.")
