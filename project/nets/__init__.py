"""Plain `nn.Module`s that several tasks share. It also exports the tasks' own."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily

if TYPE_CHECKING:
    from project.nets.backbone import Backbone as Backbone
    from project.nets.convnet import ConvNet as ConvNet
    from project.nets.normalize import Normalize as Normalize
    from project.nets.normalize import Standardize as Standardize
    from project.nets.patches import PatchBackbone as PatchBackbone
    from project.nets.tiles import tiled as tiled
    from project.tasks.segmentation.backbone import DenseBackbone as DenseBackbone
    from project.tasks.segmentation.patch_decoder import PatchDecoder as PatchDecoder
    from project.tasks.segmentation.patch_decoder import follow_edges as follow_edges
    from project.tasks.video.heads import DilatedConvolutions as DilatedConvolutions
    from project.tasks.video.heads import PerStep as PerStep
    from project.tasks.video.heads import Pooling as Pooling
    from project.tasks.video.heads import Recurrent as Recurrent
    from project.tasks.video.heads import SupervisedHead as SupervisedHead
    from project.tasks.video.motion import AttentionPooling as AttentionPooling
    from project.tasks.video.motion import Motion as Motion
    from project.tasks.video.multi_stage import MultiStage as MultiStage
    from project.tasks.video.windows import join_steps as join_steps
    from project.tasks.video.windows import over_windows as over_windows
    from project.tasks.video.windows import slide_window as slide_window
else:
    __getattr__, __dir__ = export_lazily(__name__)
