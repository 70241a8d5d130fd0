"""Whether the data and the weights that a trial starts from are still those that its runs have read."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from project.core.checkpoint import find_checkpoint
from project.core.errors import require
from project.core.files import to_utf8
from project.core.roles import arguments_with
from project.data.folders import is_litter
from project.data.module import DataModule
from project.engine.config import Config, build, flatten
from project.engine.merge import class_of
from project.engine.run_folder import LOCK, write_json
from project.studies.samples import TABLE, Listed, parse_samples, samples_of
from project.studies.trial import Trial
from project.studies.workers import FAILURES, silenced

STAMPS = "files.json"
MAX_TABLE_BYTES = 1 << 27
EXAMPLES = 100


@dataclass
class Listing:
    """Digests of what a data module finds."""

    samples: str = ""  # their names and labels
    splits: str = ""  # the same, with their splits
    files: str = ""
    examples: Sequence[str] = ()  # paths from all over the index, since a table may name any place


class Inputs:
    """Keeps a stamp of each trial's files in the sweep's folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / STAMPS
        self.stamps: dict[str, dict[str, str]] = {}
        with suppress(FileNotFoundError):
            self.stamps = json.loads(self.path.read_bytes())
        self._listings: dict[str, Listing] = {}

    def note(self, trial: Trial) -> None:
        """For a trial that has not begun. If its files cannot be listed, its first run says why."""
        self.stamps.pop(trial.name, None)
        with suppress(*FAILURES):
            self.stamps[trial.name] = self._stamps(trial.config)

    def require_same(self, trial: Trial) -> None:
        advice = "so this sweep's scores do not hold for them. Name another run_dir."
        if listed := samples_of(run := next(iter(trial.runs))):
            then, now = _digests(listed), self._listing(trial.config)
            # `init_from` moves samples between splits once they are listed.
            same = then.samples == now.samples if trial.config["init_from"] else then.splits == now.splits
            require(same, f"The samples or labels are no longer those in {run / TABLE}, {advice}")
        earlier = self.stamps.setdefault(trial.name, {})
        for key, stamp in self._stamps(trial.config).items():
            require(
                earlier.setdefault(key, stamp) == stamp,
                f"The files of {key} have changed since {trial.name} began, {advice} "
                f"If they were only copied, and so have new times, delete {self.path}.",
            )

    def save(self) -> None:
        write_json(self.path, self.stamps)

    def paths(self, config: Config) -> list[str]:
        """What a run reads, as far as can be told: a plain module does not say which arguments are paths."""
        own = flatten({key: config[key] for key in ("model", "data", "init_from")})
        own.pop("data.cache_dir", None)  # each machine may have its own
        values = [item for value in own.values() for item in (value if isinstance(value, list) else [value])]
        with suppress(*FAILURES):
            values += self._listing(config).examples
        paths = [os.path.expanduser(value) for value in values if isinstance(value, str)]
        return [path for path in paths if os.path.exists(path)]

    def _stamps(self, config: Config) -> dict[str, str]:
        """Weights that are gone have none: no further run can start from them."""
        stamps, model = {"data": self._listing(config).files}, config["model"]
        for name in arguments_with("path", class_of(model)):
            if isinstance(path := model["init_args"].get(name), str) and os.path.exists(path):
                stamps[f"model.{name}"] = _stamp_of([path])
        if config["init_from"] and os.path.exists(config["init_from"]):
            stamps["init_from"] = _stamp_of([str(find_checkpoint(config["init_from"]))])
        return stamps

    def _listing(self, config: Config) -> Listing:
        if not (node := config["data"]) or not issubclass(kind := class_of(node), DataModule):
            return Listing()
        unrelated = {"batch_size", *arguments_with("training", kind)} - arguments_with("path", kind)
        key = repr([kind, *(item for item in node["init_args"].items() if item[0] not in unrelated)])
        if key not in self._listings:
            with silenced():
                (data := build(node)).setup("fit")
            listing = _digests(parse_samples(to_utf8(data.catalogue.split_table())))
            if node["init_args"].get("root"):  # or it makes its own samples
                listing.files = _stamp_of_data(data)
                rows = range(0, len(data.index), len(data.index) // EXAMPLES + 1)
                listing.examples = [str(data.index.path(row)) for row in rows]
            self._listings[key] = listing
        return self._listings[key]


def _stamp_of_data(data: DataModule) -> str:
    """All that lies in a root, so masks and legends too; or a table, with the files that it names."""
    index = data.index
    tables = [root for root in index.roots if root.is_file() and root.stat().st_size <= MAX_TABLE_BYTES]
    places = {str(root) for root in index.roots if root not in tables}
    within = tuple(os.path.join(place, "") for place in places)
    paths = (os.path.normpath(index.path(row)) for row in range(len(index)))
    places |= {path for path in paths if not path.startswith(within)}
    # By their content, since a spreadsheet saves a table anew when nothing has changed.
    return _digest([*(_digest([table.read_bytes()]) for table in tables), _stamp_of(places, data.cache_dir)])


def _stamp_of(places: Iterable[str], cache: Path | None = None) -> str:
    """Changes with the name, size or time of any file in these places. `cp -p` keeps it."""
    seen = {os.path.realpath(cache)} if cache else set()
    return _digest(file for place in sorted(places) for file in _files(place, seen))


def _files(place: str, seen: set[str]) -> Iterator[tuple[str, int, int]]:
    """Without what cannot be read, and without the folders of runs."""
    with suppress(OSError):
        if not os.path.isdir(place):
            status = os.stat(place)
            yield place, status.st_size, status.st_mtime_ns
        elif (real := os.path.realpath(place)) not in seen and not Path(place, LOCK).exists():
            seen.add(real)
            for name in sorted(name for name in os.listdir(place) if not is_litter(name)):
                yield from _files(os.path.join(place, name), seen)


def _digests(samples: list[Listed]) -> Listing:
    samples = sorted(samples)
    return Listing(_digest((sample.path, sample.label) for sample in samples), _digest(samples))


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()
