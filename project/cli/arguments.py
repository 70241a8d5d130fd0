"""From the words of a command line to a request: a command, its options, and the config keys typed."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NoReturn

from project.core import PROGRAM
from project.core.errors import UserError, require, suggest
from project.core.files import expand

# Those of `engine.config.Keys`, which imports torch.
TOP_KEYS = ["run_dir", "init_from", "seed_everything", "model", "data", "schedule", "pictures", "curves"]
TOP_KEYS += ["checkpoint", "runtime", "trainer", "optimizer", "lr_scheduler", "ckpt_path", "weights_only"]


def true_or_false(word: str) -> bool:
    return bool(["false", "true"].index(word.lower()))


OPTIONS: dict[str, dict[str, Any]] = {
    "config": {
        "action": "append",
        "metavar": "FILE",
        "help": "a config; later ones are merged over earlier ones",
    },
    "print_config": {"action": "store_true", "help": "print the complete config, and do nothing else"},
    "ckpt_path": {"metavar": "FILE", "help": "a checkpoint, or a run folder"},
    "trust": {
        "action": "append",
        "metavar": "MODULE",
        "help": "a module whose classes a checkpoint may name",
    },
    "input": {"metavar": "PATH", "help": "a file, a folder or a CSV file"},
    "output": {"metavar": "PATH", "help": "where the result is written"},
    "predictions": {"metavar": "FILE", "help": "write each sample's prediction beside its label"},
    "top_k": {"type": int, "metavar": "K", "help": "classes to write for each sample"},
    "tta": {"type": true_or_false, "metavar": "true", "help": "average over several views"},
    "explain": {"metavar": "FOLDER", "help": "draw what the model looked at"},
    "timeline": {"type": true_or_false, "metavar": "true", "help": "write segments"},
    "clip_seconds": {"type": float, "metavar": "S", "help": "the sliding window"},
    "min_seconds": {"type": float, "metavar": "S", "help": "the least length of a segment"},
    "watch": {"metavar": "FOLDER", "help": "write each timeline as a picture and WebVTT"},
    "vary": {"action": "append", "metavar": "KEY=A,B", "help": "values, or a range"},
    "trials": {"type": int, "metavar": "N", "help": "search with Optuna, not on a grid"},
    "folds": {"type": int, "metavar": "K", "help": "cross-validate each trial"},
    "seeds": {"type": int, "metavar": "N", "help": "repeat each trial"},
    "mode": {"choices": ["train", "inference"], "help": "what to time (default: train)"},
    "steps": {"type": int, "metavar": "N", "help": "steps to time (default: 30)"},
    "warmup": {"type": int, "metavar": "N", "help": "steps to skip first (default: 5)"},
}


@dataclass(frozen=True)
class Command:
    module: str
    summary: str
    options: str


COMMANDS = {
    "fit": Command("fit", "train, or continue a run", "print_config ckpt_path trust"),
    "validate": Command(
        "evaluate", "score a checkpoint on the val split", "ckpt_path output predictions trust"
    ),
    "test": Command("evaluate", "score a checkpoint on the test split", "ckpt_path output predictions trust"),
    "predict": Command(
        "predict",
        "label new files, or run predict_step",
        "ckpt_path input output top_k tta explain timeline clip_seconds min_seconds watch trust",
    ),
    "export": Command("export", "write a checkpoint as an ONNX model", "ckpt_path output trust"),
    "check": Command("check", "read all of the data, and report its problems", "output"),
    "benchmark": Command("benchmark", "time a model's steps", "mode steps warmup output"),
    "sweep": Command("sweep", "try settings, over folds and seeds", "vary trials folds seeds"),
    "compare": Command("compare", "set runs side by side", ""),
    "lr_find": Command("lr_find", "suggest a learning rate", "output"),
    "new": Command("new", "write a fresh project from this checkout", ""),
}
OVERVIEW = f"""usage: {PROGRAM} COMMAND [--config FILE ...] [--KEY VALUE ...]

{chr(10).join(f"  {name:<10} {command.summary}" for name, command in COMMANDS.items())}

Try:  {PROGRAM} fit --config image
      {PROGRAM} fit --model mine.MyModule --data mine.MyData
      {PROGRAM} validate --ckpt_path RUN_DIR
`{PROGRAM} COMMAND --config FILE --help` lists a command's options and that config's keys."""


@dataclass
class Request:
    command: str
    keys: list[tuple[str, str]] = field(default_factory=list)  # as typed: ("data.root", "photos")
    help: bool = False
    config: Sequence[str] = ()
    print_config: bool = False
    ckpt_path: str | None = None
    trust: Sequence[str] = ()
    input: str | None = None
    output: str | None = None
    predictions: str | None = None
    top_k: int = 1
    tta: bool = False
    explain: str | None = None
    timeline: bool = False
    clip_seconds: float | None = None
    min_seconds: float = 0.0
    watch: str | None = None
    vary: Sequence[str] = ()
    trials: int | None = None
    folds: int | None = None
    seeds: int = 1
    mode: str = "train"
    steps: int = 30
    warmup: int = 5


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def option_parser(command: str) -> argparse.ArgumentParser:
    parser = Parser(
        f"{PROGRAM} {command}",
        usage="%(prog)s [OPTION ...] [--KEY VALUE ...]",
        description=f"{COMMANDS[command].summary.capitalize()}.",
        add_help=False,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("-h", "--help", action="store_true", help="show this, with the config's keys")
    for name in filter(OPTIONS.get, ["config", *COMMANDS[command].options.split()]):
        parser.add_argument(*(["-c"] if name == "config" else []), f"--{name}", **OPTIONS[name])
    return parser


def parse(argv: Sequence[str]) -> Request:
    if not argv or argv[0] in ("-h", "--help"):
        print(OVERVIEW, flush=True)
        raise SystemExit(0 if argv else 2)
    command, *words = argv
    require(
        command in COMMANDS,
        f"There is no command {command}.{suggest(command, COMMANDS)} See `{PROGRAM} --help`.",
    )
    parser = option_parser(command)
    options, rest = parser.parse_known_args(words)
    keys = []
    while rest:
        word = rest.pop(0)
        require(word.startswith("--"), f"{word} belongs to no option. Write keys as --KEY VALUE.")
        key, equals, value = word[2:].partition("=")
        require(key not in OPTIONS, f"{command} has no option --{key}.")
        _question_spelling(key, command)
        if not equals:
            require(rest and not rest[0].startswith("--"), f"--{key} needs a value.{suggest(key, OPTIONS)}")
            value = rest.pop(0)
        keys.append((key, value))
    if "help" in options:
        print(parser.format_help(), flush=True)
        if not (keys or "config" in options):
            print("Add --config FILE or --model CLASS to see the keys that can be set.", flush=True)
            raise SystemExit(0)
    for name, value in vars(options).items():
        if OPTIONS.get(name, {}).get("metavar") in ("FILE", "FOLDER", "PATH") and name != "config":
            expand(value)  # it refuses a URL, now and not once the work is done
    return Request(command, keys, **vars(options))


def _question_spelling(key: str, command: str) -> None:
    """A slip is answered here, before the libraries are imported. Other unknown keys need the config."""
    name = key.partition(".")[0].rstrip("+?")
    known = [*TOP_KEYS, "config", "help", *COMMANDS[command].options.split()]
    if name not in known and (near := get_close_matches(name, known, n=1, cutoff=0.8)):
        raise UserError(f"There is no option --{key}. Did you mean --{near[0]}{key.removeprefix(name)}?")
