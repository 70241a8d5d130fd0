"""Running a model's frozen part to fill a cache."""

import copy
import hashlib
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property
from itertools import chain, groupby
from typing import Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from project.core.batches import send
from project.core.construct import settings_of, source_code
from project.core.errors import require
from project.core.machine import has_bfloat16
from project.spec import InputSpec

Tag = TypeVar("Tag")
Precision = Literal["float32", "bfloat16"]
WORTH_BFLOAT16 = 10**6  # weights; a smaller net spends its time elsewhere
MAX_BATCH = 256
CPU_PIXELS = 16 * 224 * 224  # in a batch; more would only leave the processor's caches
BYTES_PER_PIXEL = 2000  # of a GPU's memory: ten times what ResNet-50 needs


class Encoder:
    """A frozen `Backbone` or any other module. It takes pixels, and gives float32 features on the host.

    Inputs of the spec's size are encoded in batches, and others one by one.
    """

    precision: Precision = "float32"  # of its products

    def __init__(self, backbone: nn.Module, device: torch.device, spec: InputSpec | None = None) -> None:
        self.backbone, self.device, self.width = backbone, device, getattr(backbone, "width", None)
        self.spec: InputSpec = spec or getattr(backbone, "spec", InputSpec())
        self._works_on, room = torch.device(getattr(backbone, "work_device", None) or device), CPU_PIXELS
        if self._works_on.type == "cuda":
            room = torch.cuda.get_device_properties(self._works_on).total_memory // BYTES_PER_PIXEL
        fitting = room // (math.prod(self.spec.size or (224, 224)) * self.spec.clip_frames)
        self.batch_size = min(2 ** int(math.log2(max(fitting, 1))), MAX_BATCH)

    def quickest_precision(self) -> Precision:
        """A CPU that has bfloat16 is about twice as quick in it. A GPU already multiplies in TF32."""
        weights = list(self.backbone.parameters())
        is_large = sum(own.numel() for own in weights if own.dtype == torch.float32) >= WORTH_BFLOAT16
        return "bfloat16" if is_large and self._works_on.type == "cpu" and has_bfloat16() else "float32"

    def fingerprint(self) -> str:
        """Changes whenever the features of a given input could."""
        return self._net_fingerprint() + ("" if self.precision == "float32" else self.precision)

    def _net_fingerprint(self) -> str:
        if own := vars(type(self.backbone)).get("fingerprint"):  # an inherited one may miss a new `forward`
            return own(self.backbone)
        parts = list(self._net.modules())
        code = sorted(map(source_code, {type(part): part for part in parts}.values()))
        about = f"{self._net} {code} {settings_of(self._net)} {self.spec}"
        digest = hashlib.blake2b(about.encode(), digest_size=16)
        for tensor in chain(self._net.parameters(), self._net.buffers()):
            digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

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

        ready = np.empty(0, np.float32)
        for features in self._one_behind(noted()):
            ready = np.concatenate([ready, features.numpy()]) if len(ready) else features.numpy()
            while waiting and waiting[0][1] <= len(ready):
                tag, length = waiting.popleft()
                yield tag, ready[:length]
                ready = ready[length:]

    def _one_behind(self, pieces: Iterable[Tensor]) -> Iterator[Tensor]:
        """While the device works on a batch, the host writes the one before and fetches the next."""
        running, usual = torch.empty(0, dtype=torch.float32), tuple(self.spec.size or ())
        for shape, alike in groupby(pieces, lambda piece: piece.shape[1:]):
            for batch, count in _batches(alike, self.batch_size if shape[-2:] == usual else 1):
                done, running = running.cpu(), self._start(batch)[:count]
                yield done
        yield running.cpu()

    @cached_property
    def _net(self) -> nn.Module:
        """In evaluation mode, whichever the model is in."""
        if "use_fast_copy" in vars(type(self.backbone)):
            self.backbone.use_fast_copy(self.device)  # type: ignore[operator]
            return self.backbone
        net = copy.deepcopy(self.backbone).eval()
        for part in net.modules():
            if self.precision == "bfloat16" and type(part) is nn.Linear:
                part.bfloat16()  # or autocast would do it for each image
        return net

    @torch.no_grad()
    def _start(self, pixels: Tensor) -> Tensor:
        net, is_short = self._net, self.precision == "bfloat16"
        with torch.autocast(self._works_on.type, torch.bfloat16) if is_short else nullcontext():
            features = net(pixels)
        require(isinstance(features, Tensor), "To be cached, the frozen encoder must return one tensor.")
        return features.float()


def _batches(pieces: Iterable[Tensor], size: int) -> Iterator[tuple[Tensor, int]]:
    """Each with the number of its real items.

    Kernels round by the batch's size. Filling up the last makes an interrupted build equal a whole one.
    """
    held: list[Tensor] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= size:
            held = list((torch.cat(held) if len(held) > 1 else piece).split(size))
            while held and len(held[0]) == size:
                yield held.pop(0), size
    if held:
        rest = torch.cat(held)
        yield rest[torch.arange(size, device=rest.device) % len(rest)], len(rest)
