"""Several trained tasks as one model, such as the runs of a sweep's best trial."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from project.models.objectives import Row
from project.models.task import Task, class_logits
from project.spec import Batch, DataSpec, InputSpec


class Ensemble(Task):
    """Pools the outputs of trained tasks of one kind. The first says how they are scored and written."""

    def __init__(self, members: Sequence[Task]) -> None:
        super().__init__()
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
        outputs = [member.step(batch) for member in self.members]
        logits = self._pool([output["logits"] for output in outputs])
        target = (batch | outputs[0])["target"]
        return self.objective.loss(logits, target) | {"logits": logits, "target": target}

    def _pool(self, outputs: list[Tensor]) -> Tensor:
        by_sample = torch.stack([class_logits(logits).float() for logits in outputs], dim=1)  # (B, N, K, ...)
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
    if len(tasks) == 1:
        return tasks[0]
    (mean := Ensemble(tasks)).connect()
    mean.top_k = tasks[0].top_k
    return mean.to(tasks[0].device).eval()
