"""From the words of a command line to a request: a command, its options, and the config keys typed."""

import argparse
import importlib
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from project.core import PROGRAM
from project.core.errors import UserError, require, suggest
from project.core.files import expand

FOLDER = Path(__file__).parent
# Those of `engine.config.Keys`, which imports torch.
TOP_KEYS = ["run_dir", "init_from", "seed_everything", "model", "data", "schedule", "pictures", "curves"]
TOP_KEYS += ["checkpoint", "runtime", "trainer", "optimizer", "lr_scheduler", "ckpt_path", "weights_only"]


class Request(argparse.Namespace):
    """A command's options. Those below are read by shared code, also for a command that lacks them."""

    command: str
    keys: list[tuple[str, str]]  # as typed: ("data.root", "photos")
    help: bool = False
    ckpt_path: str | None = None
    input: str | None = None
    output: str | None = None
    predictions: str | None = None
    explain: str | None = None


class Parser(argparse.ArgumentParser):
    """A command's options. The overview shows its summary, if it is `listed`."""

    def __init__(self, summary: str | None, listed: bool = True, add_help: bool = True) -> None:
        super().__init__(description=summary, add_help=add_help, allow_abbrev=False)
        self.listed = listed

    def add_path(self, flag: str, help: str, metavar: str = "PATH") -> None:
        self.add_argument(flag, type=_local, metavar=metavar, help=help)

    def read(self, command: str, words: Sequence[str]) -> Request:
        return Request(command=command, **vars(self.parse_args(words)))

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


class ConfigParser(Parser):
    """For a command that takes configs. Whatever is not one of its options is a key of the config."""

    def __init__(self, summary: str | None) -> None:
        super().__init__(summary, add_help=False)
        self.usage = "%(prog)s [OPTION ...] [--KEY VALUE ...]"
        self.add_argument("-h", "--help", action="store_true", help="show this, with the config's keys")
        self.add_list("-c", "--config", metavar="FILE", help="a config; later ones go over earlier ones")

    def add_list(self, *flags: str, metavar: str, help: str) -> None:
        self.add_argument(*flags, action="append", default=[], metavar=metavar, help=help)

    def add_checkpoint(self) -> None:
        self.add_path("--ckpt_path", "a checkpoint, or a run folder", "FILE")
        self.add_list("--trust", metavar="MODULE", help="a module whose classes a checkpoint may name")

    @property
    def names(self) -> list[str]:
        return list(vars(self.parse_args([])))

    def read(self, command: str, words: Sequence[str]) -> Request:
        options, rest = self.parse_known_args(words)
        keys = []
        while rest:
            word = rest.pop(0)
            require(word.startswith("--"), f"{word} belongs to no option. Write keys as --KEY VALUE.")
            key, equals, value = word[2:].partition("=")
            self._question(key, command)
            if not equals:
                has_value = rest and not rest[0].startswith("--")
                require(has_value, f"--{key} needs a value.{suggest(key, self.names)}")
                value = rest.pop(0)
            keys.append((key, value))
        if options.help:
            print(self.format_help(), flush=True)
            if not (keys or options.config):
                print("Add --config FILE or --model CLASS to see the keys that can be set.", flush=True)
                raise SystemExit(0)
        return Request(command=command, keys=keys, **vars(options))

    def _question(self, key: str, command: str) -> None:
        """A slip is answered here, before the libraries are imported. Other unknown keys need the config."""
        others = [parser for parser in parsers().values() if isinstance(parser, ConfigParser)]
        require(all(key not in parser.names for parser in others), f"{command} has no option --{key}.")
        name, known = key.partition(".")[0].rstrip("+?"), TOP_KEYS + self.names
        if name not in known and (near := get_close_matches(name, known, n=1, cutoff=0.8)):
            raise UserError(f"There is no option --{key}. Did you mean --{near[0]}{key.removeprefix(name)}?")


def _local(path: str) -> str:
    expand(path)  # it refuses a URL, now and not once the work is done
    return path


def command(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{name}")


@cache
def parsers() -> dict[str, Parser]:
    """Each command's. The other files are not imported to find out, because they import torch."""
    files = sorted(file for file in FOLDER.glob("[a-z]*.py") if b"\nparser = " in file.read_bytes())
    return {file.stem: command(file.stem).parser for file in files}


def overview() -> str:
    lines = [f"  {name:<10} {parser.description}" for name, parser in parsers().items() if parser.listed]
    configs = sorted(file.stem for file in PROGRAM.configs.glob("*.yaml"))
    of_tasks = [name for name in configs if (FOLDER.parent / "tasks" / name).is_dir()]
    return f"""usage: {PROGRAM} COMMAND [--config FILE ...] [--KEY VALUE ...]

{chr(10).join(lines)}

Try:  {PROGRAM} fit --config {[*of_tasks, *configs, "FILE"][0]}
      {PROGRAM} fit --model mine.MyModule --data mine.MyData
      {PROGRAM} validate --ckpt_path RUN_DIR
`{PROGRAM} COMMAND --config FILE --help` lists a command's options and that config's keys."""


def parse(argv: Sequence[str]) -> Request:
    if not argv or argv[0] in ("-h", "--help"):
        print(overview(), flush=True)
        raise SystemExit(0 if argv else 2)
    name, *words = argv
    require(
        name in parsers(), f"There is no command {name}.{suggest(name, parsers())} See `{PROGRAM} --help`."
    )
    parser = parsers()[name]
    parser.prog = f"{PROGRAM} {name}"
    return parser.read(name, words)
