import re

from tests.run import REPOSITORY

LEFT_OUT = "dev notebooks"  # for working on the code
LEFT_OUT += " bench"  # for timing other decoders
LEFT_OUT += " dali"  # tied to one version of CUDA


def test_the_image_has_each_extra_that_a_command_may_ask_for():
    extras = (REPOSITORY / "pyproject.toml").read_text().split("optional-dependencies]")[1].split("\n[")[0]
    installed = re.search(r'"\.\[(.*)\]"', (REPOSITORY / "Dockerfile").read_text())[1]
    assert set(installed.split(",")) == set(re.findall(r"(?m)^(\w+) =", extras)) - set(LEFT_OUT.split())
