"""The config's own loggers. Each gets the config, and MLflow and W&B keep one run across resumes."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytorch_lightning.loggers import Logger, MLFlowLogger, WandbLogger

from project.core.construct import Node, is_node
from project.core.launch import is_first_process
from project.engine.config import Config, build, flatten
from project.engine.merge import class_of
from project.engine.run_folder import write_json

log = logging.getLogger(__name__)
RECORD = "loggers.json"
ID_ARGUMENTS: dict[type, str] = {MLFlowLogger: "run_id", WandbLogger: "id"}


class Trackers:
    def __init__(self, config: Config, folder: Path | None) -> None:
        """Construct them, for the runs that the folder has begun with loggers of the same arguments."""
        wanted = config["trainer"]["logger"]
        self.config, self.nodes = (
            config,
            list(filter(is_node, wanted if isinstance(wanted, list) else [wanted])),
        )
        record = folder and folder / RECORD
        known = json.loads(record.read_bytes())["runs"] if record and record.exists() else []
        self.loggers: list[Logger] = [build(_continuing(node, known)) for node in self.nodes]

    @contextmanager
    def opened(self, folder: Path, step: int) -> Iterator[None]:
        if not is_first_process():
            yield
            return
        settings = {
            key: value for key, value in flatten(self.config).items() if not key.startswith("trainer.logger")
        }
        for logger in self.loggers:
            logger.log_hyperparams(_new_to(logger, settings, step))
        pairs = zip(self.nodes, self.loggers, strict=True)
        if begun := [{"logger": node, "id": logger.version} for node, logger in pairs if _id_argument(node)]:
            write_json(folder / RECORD, {"runs": begun})
        try:
            yield
        finally:
            for logger in self.loggers:
                if isinstance(logger, WandbLogger):  # or the next run of this process would join this one
                    logger.experiment.finish()


def _id_argument(node: Node) -> str | None:
    return next((name for cls, name in ID_ARGUMENTS.items() if issubclass(class_of(node), cls)), None)


def _continuing(node: Node, known: list[dict[str, object]]) -> Node:
    ids = [run["id"] for run in known if run["logger"] == node]
    return node | {"init_args": node["init_args"] | {_id_argument(node): ids[0]}} if ids else node


def _new_to(logger: Logger, settings: dict[str, object], step: int) -> dict[str, object]:
    """MLflow never changes a parameter. One that a resume has changed is logged under a name of its own."""
    if not isinstance(logger, MLFlowLogger):
        return settings
    known, new = logger.experiment.get_run(logger.run_id).data.params, dict[str, object]()
    for key, value in settings.items():
        name = key if known.get(key) in (None, str(value)[:250]) else f"{key}.from_step_{step}"
        new |= {} if name in known else {name: value}
    return new
