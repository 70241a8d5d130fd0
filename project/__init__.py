"""A PyTorch Lightning template: it runs any LightningModule, and ships tasks to start from."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily
from project.core.one_lightning import share_lightning

if TYPE_CHECKING:
    from project.core import register as register
    from project.core.errors import UserError as UserError
    from project.engine.fit import Run as Run
    from project.engine.fit import fit as fit
    from project.engine.trainer import Trainer as Trainer
    from project.studies.sweep import sweep as sweep
    from project.tools.predictor import Predictor as Predictor
else:
    __getattr__, __dir__ = export_lazily(__name__)

share_lightning()
