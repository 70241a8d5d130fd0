"""Several trained tasks as one model, such as the runs of a sweep's best trial."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.errors import require
from project.models.steps import Row, as_output, completed
from project.models.task import Task
from project.spec import Batch, DataSpec, InputSpec

NO_MEAN = "This task's outputs cannot be averaged over a sweep's runs. Name one run's folder instead."


class Ensemble(Task):
    """Pools the outputs of trained tasks of one kind. The first says how they are scored and written."""

    def __init__(self, members: Sequence[Task]) -> None:
        super().__init__()
        require(members[0].target_kind.can_pool, NO_MEAN)
        self.members = list(members)
        self.data_spec, self.predicts_pictures = members[0].data_spec, members[0].predicts_pictures

    def build(self, data: DataSpec) -> InputSpec:
        self.nets, self.objective = nn.ModuleList(self.members), self.members[0].target_kind
        return self.members[0].input_spec

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._pool([member(*inputs) for member in self.members])

    def infer(self, batch: Batch) -> Tensor:
        return self._pool([member.infer(batch) for member in self.members])

    def step(self, batch: Batch) -> dict[str, Tensor]:
        outputs = [completed(member.step(batch), batch, self.data_spec) for member in self.members]
        logits = self._pool([output["logits"] for output in outputs])
        target = outputs[0]["target"]
        return self.objective.loss(logits, target) | {"logits": logits, "target": target}

    def _pool(self, outputs: list[Tensor]) -> Tensor:
        require(isinstance(outputs[0], Tensor), NO_MEAN)
        by_sample = torch.stack(
            [as_output(own, self.data_spec).float() for own in outputs], 1
        )  # (B, N, K, ...)
        return torch.stack([self.objective.pool(views) for views in by_sample])

    def metrics(self, training: bool) -> dict[str, Metric]:
        return self.members[0].metrics(training)

    def rows(self, logits: Tensor, batch: Batch) -> list[list[Row]]:
        self.members[0].top_k = self.top_k
        return self.members[0].rows(logits, batch)

    def as_batch(self, batch: Batch | Sequence[Tensor] | Tensor) -> Batch:
        return self.members[0].as_batch(batch)


def mean_of(tasks: Sequence[Task]) -> Task:
    """Of tasks that are ready to predict."""
    (mean := Ensemble(tasks)).connect()
    mean.top_k = tasks[0].top_k
    return mean.to(tasks[0].device).eval()
