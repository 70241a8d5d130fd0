"""A program or a config that was written against a release keeps working."""

import pytest

from tests.released import surface
from tests.released.runs import HERE
from tests.run import read_json

RELEASED = read_json(HERE / "format1_surface.json")


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_keeps_its_arguments_and_their_order(name):
    then, now = RELEASED["names"][name], surface.arguments(name)
    assert now["order"][: len(then["order"])] == then["order"]
    optional = {key: default for key, default in then["defaults"].items() if default != "required"}
    assert optional.items() <= now["defaults"].items()
    assert then["defaults"].keys() <= now["defaults"].keys()
    required = {key for key, default in now["defaults"].items() if default == "required"}
    assert required <= then["defaults"].keys()


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    assert set(RELEASED["commands"][command]) <= set(surface.flags(command))


@pytest.mark.parametrize("name", RELEASED["configs"])
def test_a_bundled_config_keeps_its_keys_and_their_values(name):
    then, now = RELEASED["configs"][name], surface.config_keys(name)
    assert {key: now.get(key, "missing") for key in then} == then
