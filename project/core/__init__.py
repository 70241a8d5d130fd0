"""What every other package stands on. Nothing here knows a task."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

PACKAGE = __name__.partition(".")[0]
PACKAGE_FOLDER = Path(__file__).parents[1]


@dataclass
class Program:
    """The package that the user runs: this one, or a thin project over it. As text, it is its command."""

    package: str = PACKAGE
    folder: Path = PACKAGE_FOLDER

    @property
    def configs(self) -> Path:
        """Within the package once it is installed, and beside it in a checkout."""
        return (self.folder if (self.folder / "configs").is_dir() else self.folder.parent) / "configs"

    def __str__(self) -> str:
        return f"python -m {self.package}"


PROGRAM = Program()


def register(package: str) -> None:
    """Make a package the program. Its `__init__.py` calls this with its `__name__`.

    Messages then name its command, `--config` finds its configs, checkpoints may name its classes, runs keep
    its source, and its loggers write to the console and to train.log.
    """
    PROGRAM.package, PROGRAM.folder = package, Path(str(sys.modules[package].__file__)).parent
    logging.getLogger(package).parent = logging.getLogger(PACKAGE)
