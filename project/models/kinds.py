"""The objective for each `data.label_kind`."""

import logging

from torch import nn

from project.core.errors import require
from project.models.numbers import Numbers
from project.models.objectives import Classes, NoLabels, Objective
from project.models.tags import Tags
from project.optim.losses import ClassWeights
from project.spec import DataSpec

log = logging.getLogger(__name__)


def objective_for(
    data: DataSpec, weights: ClassWeights = None, label_smoothing: float = 0.0, loss: nn.Module | None = None
) -> Objective:
    if data.label_kind == "none":
        return NoLabels()
    require(
        weights is None or loss is None,
        "model.class_weights belongs to the default loss. Unset one of the two.",
    )
    require(
        getattr(loss, "reduction", "") != "sum", "model.loss must give a mean. Set model.loss.reduction mean."
    )
    if data.label_kind == "numbers":
        require(weights is None, "Numbers have no classes. Unset model.class_weights.")
        return Numbers(data, loss)
    if label_smoothing and loss is not None:
        log.info("model.label_smoothing belongs to the default loss, so it is not applied.")
    return {"class": Classes, "tags": Tags}[data.label_kind](data, weights, label_smoothing, loss)
