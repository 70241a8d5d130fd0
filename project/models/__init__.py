"""`Task` and its parts. It also exports the tasks' models."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily

if TYPE_CHECKING:
    from project.core.batches import send as send
    from project.core.roles import Roles as Roles
    from project.models.kinds import objective_for as objective_for
    from project.models.metrics import Accuracy as Accuracy
    from project.models.metrics import Confusion as Confusion
    from project.models.numbers import Numbers as Numbers
    from project.models.objectives import Classes as Classes
    from project.models.objectives import Objective as Objective
    from project.models.steps import Row as Row
    from project.models.tags import Tags as Tags
    from project.models.task import Task as Task
    from project.tasks.image.model import ImageClassifier as ImageClassifier
    from project.tasks.segmentation.mask_classes import mask_image as mask_image
    from project.tasks.segmentation.model import Segmenter as Segmenter
    from project.tasks.video.model import VideoClassifier as VideoClassifier
    from project.tasks.video.steps import DEFAULT_FPS as DEFAULT_FPS
    from project.tasks.video.timeline import SegmentScores as SegmentScores
    from project.tasks.video.timeline import segment_rows as segment_rows
else:
    __getattr__, __dir__ = export_lazily(__name__)
