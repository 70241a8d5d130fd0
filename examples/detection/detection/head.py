"""Each cell of a grid proposes a box, and says for each class how well that box fits an object."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import ops

Boxes = dict[str, Tensor]  # an image's `boxes` in its own pixels, their `labels`, and `scores` or `iscrowd`


class Head(nn.Module):
    def __init__(self, features: int, classes: int, dropout: float, width: int = 96) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(features, width, 1))
        self.first, self.second, self.last = (
            nn.Sequential(nn.GroupNorm(8, width), nn.GELU(), nn.Conv2d(width, out, side, padding=side // 2))
            for out, side in ((width, 3), (width, 3), (4 * (4 + classes), 1))  # a patch has 4 cells
        )
        nn.init.normal_(self.last.get_parameter("2.weight"), std=0.005)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        """(B, h, w, K) `logits`, and (B, h, w, 4) `corners` as shares of the image's width and height."""
        hidden = self.stem(features)
        hidden = hidden + self.first(hidden)
        maps = F.pixel_shuffle(self.last(hidden + self.second(hidden)), 2).float().permute(0, 2, 3, 1)
        points, step = grid(maps[0])
        half = 4 * step * maps[..., 2:4].clamp(max=6).exp()
        centre = points + half * maps[..., :2]  # relative to its size, so that a large box is as easy to move
        logits = maps[..., 4:] - 4  # most cells hold nothing, so training starts from that
        return {"logits": logits, "corners": torch.cat([centre - half, centre + half], -1)}


def grid(cells: Tensor) -> tuple[Tensor, Tensor]:
    """The (h, w, 2) centres of (h, w, …) cells, and a cell's width and height."""
    rows, columns = ((torch.arange(count, device=cells.device) + 0.5) / count for count in cells.shape[:2])
    points = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return points, 2 * points[0, 0]


def box_loss(logits: Tensor, corners: Tensor, true: Boxes, extent: Tensor) -> Tensor:
    """One image's sum of the quality focal loss, and of each box's GIoU loss."""
    points, step = grid(logits)
    points, logits, corners = points.flatten(0, 1), logits.flatten(0, 1), corners.flatten(0, 1)
    boxes, labels, crowd = true["boxes"] / extent, true["labels"], true["iscrowd"] > 0
    inside = ((points[:, None] > boxes[crowd, :2]) & (points[:, None] < boxes[crowd, 2:])).all(-1)
    counts, wanted, loss = ~inside.any(1), torch.zeros_like(logits), 0 * corners.sum()
    if len(boxes := boxes[~crowd]):  # a cell learns the box to whose middle it is nearest, if it is near
        centres, sides = ops.box_convert(boxes, "xyxy", "cxcywh").chunk(2, 1)
        distance, owner = ((points[:, None] - centres) / (sides / 4).maximum(0.75 * step)).norm(dim=-1).min(1)
        near = distance < 1
        said, owner, squared = corners[near], owner[near], distance[near].square()
        overlap = ops.box_iou(said.detach(), boxes).gather(1, owner[:, None])[:, 0]
        wanted[near, labels[~crowd][owner]], counts[near] = overlap * (1 - squared).sqrt(), True
        shares = F.one_hot(owner, len(boxes)) * (-2 * squared[:, None]).exp()
        loss = 5 * (ops.generalized_box_iou_loss(said, boxes[owner]) * F.normalize(shares, 1, 0).sum(1)).sum()
    focal = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return loss + (focal * (logits.sigmoid() - wanted).square())[counts].sum() / 4


def find_boxes(logits: Tensor, corners: Tensor, extent: Tensor) -> Boxes:
    """One image's best 100 boxes after NMS. Each is the mean of the proposals that agree with it."""
    scores, places = logits.flatten().sigmoid().topk(min(logits.numel(), 1000))
    scores, places, classes = scores[scores > 0.02], places[scores > 0.02], logits.shape[-1]
    boxes, labels = corners.flatten(0, 1)[places // classes].clamp(0, 1) * extent, places % classes
    kept = ops.batched_nms(boxes, scores, labels, iou_threshold=0.5)[:100]
    votes = (ops.box_iou(boxes[kept], boxes) > 0.6) * (labels[kept, None] == labels) * scores.square()
    means = (F.normalize(votes, 1)[..., None] * boxes).sum(1).minimum(extent)
    return {"boxes": means, "scores": scores[kept], "labels": labels[kept]}
