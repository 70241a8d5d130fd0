"""The docs' code blocks, so that tests can run them."""

import re

from tests.run import REPOSITORY


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE
    )


def commands(page):
    """Our own command lines, without `python -m` and the package: ours, or the guides' thin project."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [
        line.partition(" #")[0].split(maxsplit=3)[3]
        for line in lines
        if line.startswith(("python -m project ", "python -m my_birds "))
    ]


def write_files(page, folder):
    """Write the blocks whose first line names a file."""
    for block in blocks(page, "(?:python|yaml)"):
        if named := re.match(r"# (\S+\.(py|yaml))\n", block):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(block)
