"""Schedules, checkpoints, guards and logs, for any LightningModule."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily

if TYPE_CHECKING:
    from project.callbacks.checkpoints import Checkpoints as Checkpoints
    from project.callbacks.figures import image_grid as image_grid
    from project.callbacks.guards import FiniteLoss as FiniteLoss
    from project.callbacks.guards import ReplicaCheck as ReplicaCheck
    from project.callbacks.profile import Profile as Profile
    from project.callbacks.schedule import Schedule as Schedule
    from project.callbacks.schedules import Cosine as Cosine
    from project.callbacks.schedules import Plateau as Plateau
    from project.callbacks.schedules import Polynomial as Polynomial
    from project.callbacks.schedules import Regimes as Regimes
    from project.callbacks.schedules import StepDecay as StepDecay
    from project.core.progress import Progress as Progress
    from project.data.fill import FillCaches as FillCaches
    from project.data.twins import Twins as Twins
    from project.models.baseline import ConstantGuess as ConstantGuess
    from project.models.plots import Pictures as Pictures
    from project.tasks.image.plots import ImagePictures as ImagePictures
    from project.tasks.image.projector import Projector as Projector
    from project.tasks.segmentation.plots import MaskPictures as MaskPictures
    from project.tasks.video.plots import TimelinePictures as TimelinePictures
    from project.tasks.video.watch import TimelineFiles as TimelineFiles
    from project.tools.familiarity import Familiarity as Familiarity
else:
    __getattr__, __dir__ = export_lazily(__name__)
