"""Running a model's frozen part to fill a cache."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.core.batches import send

if TYPE_CHECKING:  # it imports timm
    from project.nets.backbone import Backbone

Tag = TypeVar("Tag")
MAX_BATCH = 256
CPU_PIXELS = 16 * 224 * 224  # in a batch; more would only leave the processor's caches
BYTES_PER_PIXEL = 2000  # of a GPU's memory: ten times what ResNet-50 needs


class Encoder:
    """A frozen backbone that takes pixels and gives features on the host, in full precision."""

    def __init__(self, backbone: "Backbone", device: torch.device) -> None:
        self.backbone, self.device, self.width = backbone, device, backbone.width
        works_on, room = torch.device(backbone.work_device or device), CPU_PIXELS
        if works_on.type == "cuda":
            room = torch.cuda.get_device_properties(works_on).total_memory // BYTES_PER_PIXEL
        fitting = room // (math.prod(backbone.spec.size or (224, 224)) * backbone.spec.clip_frames)
        self.batch_size = min(2 ** int(math.log2(max(fitting, 1))), MAX_BATCH)

    def fingerprint(self) -> str:
        return self.backbone.fingerprint()

    def __call__(self, pixels: Tensor) -> Tensor:
        return self._start(send(pixels, self.device)).cpu()

    def stream(
        self, pieces: Iterable[tuple[Tag, Tensor | None]]
    ) -> Iterator[tuple[Tag, NDArray[np.float32]]]:
        """Each piece's tag with its features, in order. Pieces of any length are joined into batches."""
        waiting = deque[tuple[Tag, int]]()

        def noted() -> Iterator[Tensor]:
            for tag, pixels in pieces:
                waiting.append((tag, 0 if pixels is None else len(pixels)))
                if pixels is not None:
                    yield send(pixels, self.device)

        ready = np.empty((0, self.width), np.float32)
        for features in self._one_behind(_batches(noted(), self.batch_size)):
            ready = np.concatenate([ready, features.numpy()])
            while waiting and waiting[0][1] <= len(ready):
                tag, length = waiting.popleft()
                yield tag, ready[:length]
                ready = ready[length:]

    def _one_behind(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """While the device works on a batch, the host writes the one before and fetches the next."""
        running = torch.empty(0, self.width, dtype=torch.float32)
        for batch in batches:
            done, running = running.cpu(), self._start(batch)
            yield done
        yield running.cpu()

    @torch.no_grad()
    def _start(self, pixels: Tensor) -> Tensor:
        self.backbone.use_fast_copy(self.device)
        return self.backbone(pixels).float()


def _batches(pieces: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """Kernels round by the batch's size. Filling up the last makes an interrupted build equal a whole one."""
    held: list[Tensor] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= size:
            held = list((torch.cat(held) if len(held) > 1 else piece).split(size))
            while held and len(held[0]) == size:
                yield held.pop(0)
    if held:
        rest = torch.cat(held)
        yield rest[torch.arange(size, device=rest.device) % len(rest)]
