"""`Task` and its parts. It also exports the tasks' models."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily

if TYPE_CHECKING:
    from project.models.numbers import Numbers as Numbers
    from project.models.objectives import Classes as Classes
    from project.models.objectives import Objective as Objective
    from project.models.tags import Tags as Tags
    from project.models.task import Task as Task
    from project.tasks.image.model import ImageClassifier as ImageClassifier
    from project.tasks.segmentation.model import Segmenter as Segmenter
    from project.tasks.video.model import VideoClassifier as VideoClassifier
else:
    __getattr__, __dir__ = export_lazily(__name__)
