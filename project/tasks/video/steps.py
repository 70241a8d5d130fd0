"""A video as the steps that a model sees: frames or clips at a fixed rate, from a file or a frame folder."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.core.errors import UnreadableError
from project.core.seeds import reseed
from project.data.augment import SPARE, apply_augment, takes_whole_picture
from project.data.folders import FileKind, suffix_of
from project.data.held import Held
from project.data.images import (
    IMAGES,
    centre,
    covering_size,
    fitted_size,
    read_image,
    resize,
    stack_pixels,
)
from project.spec import InputSpec
from project.tasks.video import decoding as video_file
from project.tasks.video.decoding import TOLERANCE, SizeRule, Timing
from project.tasks.video.features import read_features
from project.tasks.video.frame_folders import count_frames, frame_files

VIDEOS = FileKind("videos", frozenset([*video_file.SUFFIXES.split(), ".npy"]), IMAGES.suffixes)
Augmentation = Callable[[Tensor], Tensor]
DEFAULT_FPS = 8.0
DEFAULT_CLIP_SECONDS = 2.0  # for a checkpoint that does not know how long its clips were
PIECE_FRAMES = 16
MAX_ASPECT = 16  # a thinner frame is squeezed: scaled whole, it could fill the memory


def is_features(path: Path | Held) -> bool:
    return getattr(path.sample, "ndim", 0) == 2 if isinstance(path, Held) else suffix_of(path.name) == ".npy"


def is_frames(path: Path | Held) -> bool:
    return getattr(path.sample, "ndim", 0) == 4 if isinstance(path, Held) else path.is_dir()


def is_video_file(path: Path | Held) -> bool:
    return not (is_frames(path) or is_features(path))


def _frames_of(path: Path | Held) -> Sequence[Path | Held]:
    if isinstance(path, Path):
        return frame_files(path)
    return [Held(f"{path}, frame {number}", own) for number, own in enumerate(cast(Tensor, path.sample))]


def squeezed(height: int, width: int) -> tuple[int, int]:
    return min(height, MAX_ASPECT * width), min(width, MAX_ASPECT * height)


def as_steps(frames: Tensor, clip: int) -> Tensor:
    """From (N, C, H, W) frames to steps: themselves, or (T, C, L, H, W) clips."""
    return frames if clip == 1 else frames.unflatten(0, (-1, clip)).transpose(1, 2)


def timing_of(path: Path | Held, fps: float, frame_rate: float | None, transposed: bool = False) -> Timing:
    """Features are at `fps`, and so are a folder's frames unless it has a `frame_rate`."""
    if is_video_file(path):
        return video_file.read_timing(path)
    if is_frames(path):
        count = count_frames(path) if isinstance(path, Path) else len(_frames_of(path))
        rate = frame_rate or fps
    else:
        count, rate = len(read_features(path, transposed)), fps
    if not count:
        raise UnreadableError(f"{path} holds no frames.")
    return (np.arange(count + 1) / rate)[:, None]


class Steps:
    """Step k holds the frames at the times (k × clip_frames + i) / fps. The last frame fills a short clip."""

    def __init__(
        self, path: Path | Held, timing: Timing, spec: InputSpec, white_level: int | None = None
    ) -> None:
        self.path, self.timing, self.spec, self.white_level = path, timing, spec, white_level

    @property
    def duration(self) -> float:
        return float(self.timing[-1, 0])

    @property
    def frame_count(self) -> int:
        return max(math.ceil((self.duration - TOLERANCE) * (self.spec.fps or 1)), 1)

    def __len__(self) -> int:
        return math.ceil(self.frame_count / self.spec.clip_frames)

    def times(self, steps: NDArray[np.int64] | None = None) -> NDArray[np.float64]:
        """(T, clip_frames) seconds, of some steps or of all."""
        clip, steps = self.spec.clip_frames, np.arange(len(self)) if steps is None else steps
        numbers = steps[:, None] * clip + np.arange(clip)
        return numbers.clip(max=self.frame_count - 1) / (self.spec.fps or 1)

    def middles(self) -> NDArray[np.float64]:
        """The time of each step's middle frame."""
        return self.times()[:, self.spec.clip_frames // 2]

    def frames(self, times: NDArray[np.float64], size: SizeRule) -> Iterator[Tensor]:
        """(C, H, W) uint8 frames, all of the size that the rule gives for the first."""
        chosen: list[tuple[int, int]] = []

        def one_size(height: int, width: int) -> tuple[int, int]:
            if not chosen:
                chosen.append(size(*squeezed(height, width)))
            return chosen[0]

        if not is_frames(self.path):
            for frame in video_file.read_frames(
                self.path, self.timing, times, one_size, self.spec.interpolation
            ):
                yield torch.from_numpy(np.ascontiguousarray(frame)).permute(2, 0, 1)
            return
        files = _frames_of(self.path)
        for number in video_file.frames_shown(self.timing[:-1, 0], times):
            pixels = read_image(files[number], self.white_level)
            yield resize(pixels, one_size(*pixels.shape[1:]), self.spec.interpolation)

    def plain_frames(self, times: NDArray[np.float64]) -> Iterator[Tensor]:
        """Frames as evaluation sees them."""
        for frame in self.frames(times, lambda height, width: fitted_size(height, width, self.spec)):
            yield centre(frame, self.spec)

    def augmented(self, steps: NDArray[np.int64], augment: Augmentation | None) -> Tensor:
        """Some steps, whose frames are all changed alike."""
        # A step may be repeated, and a clip's frames with it.
        times, places = np.unique(self.times(steps).ravel(), return_inverse=True)
        if takes_whole_picture(augment):
            roomy = replace(self.spec, crop=SPARE)
            frames = self.frames(times, lambda *shape: min(shape, covering_size(shape[0], shape[1], roomy)))
        else:
            frames = self.plain_frames(times)
        assert self.spec.size is not None
        decoded = list(frames)
        pixels = stack_pixels([decoded[place] for place in places])
        return as_steps(apply_augment(augment, pixels, self.spec.size), self.spec.clip_frames)

    def inspect(self) -> tuple[dict[str, float], Tensor]:
        """Decode all steps. Return the video's sizes, and its middle frame."""
        for _ in self:
            pass
        middle = np.array([self.duration / 2])
        height, width = next(self.frames(middle, lambda height, width: (height, width))).shape[1:]
        return {"width": width, "height": height, "seconds": self.duration}, next(self.plain_frames(middle))

    def strip(self, count: int, height: int) -> NDArray[np.uint8]:
        """Evenly spaced frames side by side, to draw a timeline under."""
        times = (np.arange(count) + 0.5) * self.duration / count
        frames = self.frames(times, lambda h, w: (height, max(round(height * w / h), 1)))
        return torch.cat(list(frames), dim=2).permute(1, 2, 0).numpy()

    def __iter__(self) -> Iterator[Tensor]:
        return self.pieces(PIECE_FRAMES)

    def pieces(self, frames_each: int) -> Iterator[Tensor]:
        """All steps, a few at a time, so that a video of any length fits in memory."""
        frames, clip = self.plain_frames(self.times().ravel()), self.spec.clip_frames
        while piece := list(islice(frames, max(frames_each // clip, 1) * clip)):
            yield as_steps(stack_pixels(piece), clip)

    def augmented_pieces(self, frames_each: int, augment: Augmentation, seed: int) -> Iterator[Tensor]:
        count = max(frames_each // self.spec.clip_frames, 1)
        for start in range(0, len(self), count):
            reseed(seed)  # so that all pieces are changed alike
            yield self.augmented(np.arange(start, min(start + count, len(self))), augment)
