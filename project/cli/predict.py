"""`predict`: label new files. One that cannot be read gets a marked row, and the others go on."""

import logging

from project.callbacks.bars import BatchBar
from project.cli.arguments import Request
from project.core.errors import SharedError, require, require_range
from project.core.files import expand
from project.data.sampler import Sharding
from project.engine.assemble import make_trainer
from project.engine.load import load
from project.tools.predictions import PredictionWriter

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    require(request.input, "predict needs --input: a file, a folder or a CSV file.")
    require_range("--top_k", request.top_k, 1)
    config, model, data = load(request)
    model.top_k = request.top_k
    data.sharding = Sharding()
    data.use_inputs(request.input)
    model.connect(data)
    writer = PredictionWriter(
        expand(request.output or f"predictions{'' if model.predicts_pictures else '.csv'}")
    )
    make_trainer(config, [BatchBar(), writer]).predict(model, datamodule=data, return_predictions=False)
    log.info(f"Wrote the predictions for {len(data.index) - writer.failures:,} inputs to {writer.output}.")
    if writer.failures:
        raise SharedError(
            f"{writer.failures:,} of {len(data.index):,} inputs could not be read. "
            f"The error column of {writer.table} says why."
        )
