import logging

from project.cli.arguments import Request
from project.cli.inputs import config_of
from project.core.errors import require
from project.core.files import expand, write_atomically
from project.studies.lr_find import lr_find

log = logging.getLogger(__name__)


def run(request: Request) -> None:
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
