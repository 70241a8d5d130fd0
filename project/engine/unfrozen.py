"""What a run has frozen or unfrozen since it began. No `state_dict` holds that."""

import pytorch_lightning as pl
from torch import nn

Switches = dict[str, dict[str, bool]]  # for each attribute, its value by the name of the weight or module


class Unfrozen(pl.Callback):
    """Sets the switches again on a resume, since the hook that set them, in an earlier epoch, will not."""

    def __init__(self) -> None:
        self.changed: Switches | None = None
        self._at_start: Switches = {}

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.model, self.trainer = model, trainer
        self._first_groups = [len(optimizer.param_groups) for optimizer in trainer.optimizers]

    def on_train_epoch_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if self._at_start:
            return
        self._at_start, parts = self._read(), self._parts()
        for attribute, values in (self.changed or {}).items():
            for name in values.keys() & parts[attribute].keys():
                setattr(parts[attribute][name], attribute, values[name])
        if self.changed is None:  # a checkpoint without this record: a group was added in order to be trained
            for optimizer, first in zip(trainer.optimizers, self._first_groups, strict=True):
                for group in optimizer.param_groups[first:]:
                    nn.ParameterList(group["params"]).requires_grad_()

    def _parts(self) -> dict[str, dict[str, object]]:
        modules: dict[str, object] = dict(self.model.named_modules())
        norms = {name: module for name, module in modules.items() if hasattr(module, "track_running_stats")}
        return {
            "requires_grad": dict(self.model.named_parameters()),
            "track_running_stats": norms,
            "training": modules,
        }

    def _read(self) -> Switches:
        return {
            attribute: {name: getattr(part, attribute) for name, part in parts.items()}
            for attribute, parts in self._parts().items()
        }

    def state_dict(self) -> dict[str, Switches]:
        now = self._read() if self._at_start else {}
        if self.trainer.validating:  # all is in eval mode just now
            now.pop("training", None)
        changed = {key: dict(values.items() - self._at_start[key].items()) for key, values in now.items()}
        return {"changed": changed}

    def load_state_dict(self, state_dict: dict[str, Switches]) -> None:
        self.changed = state_dict["changed"]
