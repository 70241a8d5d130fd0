"""A program or a config that was written against a release keeps working."""

import pytest

from tests.released import surface
from tests.released.runs import HERE
from tests.run import read_json

RELEASES = [read_json(path) for path in sorted(HERE.glob("format*_surface.json"))]


def released(section):
    """Each name, with what every release that had it recorded."""
    names = {name: None for release in RELEASES for name in release[section]}
    records = {name: [r[section][name] for r in RELEASES if name in r[section]] for name in names}
    return pytest.mark.parametrize(("name", "records"), records.items(), ids=records)


@released("names")
def test_a_name_keeps_its_arguments_and_their_order(name, records):
    now = surface.arguments(name)
    required = {key for key, default in now["defaults"].items() if default == "required"}
    for then in records:
        assert now["order"][: len(then["order"])] == then["order"]
        optional = {key: default for key, default in then["defaults"].items() if default != "required"}
        assert optional.items() <= now["defaults"].items()
        assert required <= then["defaults"].keys() <= now["defaults"].keys()


@released("commands")
def test_a_command_keeps_its_flags(name, records):
    assert set().union(*records) <= set(surface.flags(name))


@released("configs")
def test_a_bundled_config_keeps_its_keys_and_their_values(name, records):
    now = surface.config_keys(name)
    for then in records:
        assert {key: now.get(key, "missing") for key in then} == then
