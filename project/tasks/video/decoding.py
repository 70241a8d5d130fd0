"""Decoding video files: frames by their timestamps, upright, and scaled only if they are wanted."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from project.core.errors import UnreadableError
from project.core.files import open_content
from project.data.formats import by_name
from project.data.held import Held
from project.data.images import MAX_PIXELS
from project.tasks.video import hdr

SUFFIXES = ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .mts .m2ts .wmv .flv .ogv .3gp .mxf"
# Containers only: a playlist could make FFmpeg open other files, or the network.
SAFE_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,mxf",
    "protocol_whitelist": "none",
}
MAX_HOURS = 100
TOLERANCE = 1e-3  # seconds; Matroska rounds timestamps to milliseconds
# A row for each frame in the order shown, and one for the end: seconds from the first frame, the
# timestamp (NaN where the file has none to trust), and 0, KEYFRAME or FRESH_START.
KEYFRAME, FRESH_START = 1, 2  # after the second, no frame refers to an earlier one
Timing = NDArray[np.float64]
SizeRule = Callable[[int, int], tuple[int, int]]  # from an upright frame's height and width to those wanted

# Before version 19, PyAV must be told to accept a title that is not UTF-8. Later ones lack the argument.
_open = partial(av.open, metadata_errors="ignore") if int(av.__version__.split(".")[0]) < 19 else av.open


@contextmanager
def _opened(path: Path | Held, **codec_options: str) -> Iterator[tuple[Any, Any]]:
    """The container and its image stream. Failing within the block raises `UnreadableError`."""
    try:
        with (
            io.BytesIO(cast(bytes, path.sample)) if isinstance(path, Held) else open_content(path) as file,
            _open(file, "r", options=codec_options, container_options=dict(SAFE_OPTIONS)) as container,
        ):
            streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
            if not streams:
                raise ValueError("it holds no video" + (", only audio" if container.streams.audio else ""))
            best = container.streams.best("video")
            stream: Any = best if best in streams else streams[0]
            if stream.codec_context is None:
                raise ValueError("its codec is unknown")
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise ValueError(f"its frames have more than {MAX_PIXELS:,} pixels")
            yield container, stream
    except av.FFmpegError as error:
        if known := by_name([path.name]):
            raise UnreadableError(known.refusal(path)) from error
        reason = f"it is truncated, damaged or not a video ({error.strerror})"
        raise UnreadableError(f"{path} cannot be read: {reason}.") from error
    except (OSError, ValueError) as error:
        raise UnreadableError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}."
        ) from error


def read_timing(path: Path | Held) -> Timing:
    """From the packets, without decoding them. A header's frame count and rate may be absent or wrong."""
    with _opened(path, skip_frame="nokey") as (container, stream):  # FFmpeg would decode a dozen, to probe
        packets, file_end = [], 0.0
        for packet in container.demux():
            if not packet.size:
                continue
            if packet.is_corrupt:
                raise ValueError("it is truncated or damaged")
            if (stamp := packet.pts if packet.pts is not None else packet.dts) is not None:
                unit = packet.time_base
                file_end = max(file_end, (stamp + (packet.duration or 0)) * unit.numerator / unit.denominator)
            if packet.stream_index == stream.index and not packet.is_discard:
                start = packet.is_keyframe and (FRESH_START if _is_idr(packet) else KEYFRAME)
                packets.append((np.nan if packet.pts is None else packet.pts, start, packet.duration or 0))
        if not packets:
            raise ValueError("it holds no frames")
        timing = _timing(np.array(packets, np.float64), stream, container.format.name)
        declared = (container.duration or 0) / av.time_base
        if file_end and file_end < declared - max(0.25, 2 * np.diff(timing[:, 0]).max()):
            raise ValueError(f"it is truncated: it ends after {file_end:.1f} of its {declared:.1f} seconds")
        if timing[-1, 0] > MAX_HOURS * 3600:
            raise ValueError(f"it is longer than {MAX_HOURS} hours")
        return timing


def _is_idr(packet: Any) -> bool:
    """Whether an H.264 packet (units after lengths of four bytes) starts afresh. Not every keyframe does."""
    content, place = bytes(packet), 0
    if packet.stream.codec_context.name != "h264" or content.startswith(b"\0\0\0\1"):
        return False
    while place + 4 < len(content) and content[place + 4] & 0x1F != 5:
        place += 4 + int.from_bytes(content[place : place + 4])
    return place + 4 < len(content)


def _timing(packets: NDArray[np.float64], stream: Any, container: str) -> Timing:
    stamps, keyframes, lengths = packets[np.argsort(packets[:, 0], kind="stable")].T
    usual = 1 / float(stream.guessed_rate or stream.average_rate or 25)
    if (np.diff(stamps) > 0).all() and not np.isnan(stamps[0]):
        seconds = (stamps - stamps[0]) * float(stream.time_base)
        last = lengths[-1] * float(stream.time_base) or usual
    else:
        seconds, last = np.arange(len(stamps)) * usual, usual
        stamps = np.full_like(stamps, np.nan)
    if container == "avi" and stream.codec_context.has_b_frames:  # its stamps are in the order of decoding
        stamps = np.full_like(stamps, np.nan)
    if container in ("mpeg", "mpegts"):  # these have no index, so a seek may land anywhere
        keyframes = np.zeros_like(keyframes)
    return np.vstack([np.column_stack([seconds, stamps, keyframes]), [seconds[-1] + last, np.nan, 0]])


def frames_shown(starts: NDArray[np.float64], times: NDArray[np.float64]) -> NDArray[np.int64]:
    """The frame that is on screen at each time. Each is shown from its own start until the next one's."""
    return (starts.searchsorted(times + TOLERANCE, side="right") - 1).clip(0, len(starts) - 1)


def read_frames(
    path: Path | Held,
    timing: Timing,
    times: NDArray[np.float64],
    size: SizeRule,
    interpolation: str = "bilinear",
) -> Iterator[NDArray[np.uint8]]:
    """The (H, W, 3) frames on screen at the ascending `times`."""
    numbers, repeats = np.unique(frames_shown(timing[:-1, 0], times), return_counts=True)
    reformatter, method = VideoReformatter(), "BICUBIC" if interpolation == "bicubic" else "BILINEAR"
    with _opened(path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        stretch = float(stream.sample_aspect_ratio or 1)
        for frame, count in zip(_decode(container, stream, timing, numbers), repeats.tolist(), strict=False):
            mirrored, turns = _orientation(frame)
            shape = (frame.height, max(round(frame.width * stretch), 1))
            height, width = size(*shape[::-1])[::-1] if turns % 2 else size(*shape)
            is_hdr = frame.color_trc in (hdr.PQ, hdr.HLG)
            layout = "rgb48le" if is_hdr else "rgb24"
            scaled = reformatter.reformat(frame, width, height, layout, interpolation=method, threads=1)
            if is_hdr:
                pixels = hdr.to_srgb(
                    np.asarray(scaled.to_ndarray(), np.uint16), frame.color_trc, frame.color_primaries
                )
            else:
                pixels = np.asarray(scaled.to_ndarray(), np.uint8)
            yield from [np.rot90(np.flipud(pixels) if mirrored else pixels, turns)] * count


def _orientation(frame: av.VideoFrame) -> tuple[bool, int]:
    """How a player shows a frame: whether it swaps top and bottom, and its quarter turns left after that."""
    determinant = 1
    with suppress(KeyError, ValueError):  # no matrix, or side data of a kind that PyAV has no name for
        # `frame.side_data` makes a cycle, which would keep every frame until the next garbage collection.
        side_data = SideDataContainer(frame)  # type: ignore[call-arg]
        a, b, _, c, d, *_ = struct.unpack("9i", bytes(side_data["DISPLAYMATRIX"]))
        determinant = a * d - b * c
    return determinant < 0, round(frame.rotation / 90) % 4 if determinant else 0


def _needed_packets(container: Any, stream: Any, timing: Timing, goals: NDArray[Any]) -> Iterator[Any]:
    """Leaves out what lies between a goal and the next fresh start, and frames that nothing refers to."""
    starts = timing[timing[:, 2] == FRESH_START, 1]
    goals_after = dict(
        zip(starts.tolist(), np.diff(goals.searchsorted([*starts, np.inf])).tolist(), strict=True)
    )
    wanted, left = set(goals.tolist()), np.inf
    for packet in container.demux(stream):
        left = goals_after.get(packet.pts, left)
        if left or not packet.size:  # an empty packet flushes the decoder
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            left -= packet.pts in wanted
            yield packet


def _decode(container: Any, stream: Any, timing: Timing, numbers: NDArray[np.int64]) -> Iterator[Any]:
    """The frames of these ascending numbers."""
    stamped = not np.isnan(timing[0, 1])
    goals = timing[numbers, 1] if stamped else numbers
    is_h264 = stream.codec_context.name == "h264"
    keyframes = np.flatnonzero(timing[: numbers[0] + 1, 2] >= (FRESH_START if is_h264 else KEYFRAME))
    if stamped and len(keyframes) > 2:
        # One keyframe early: some containers seek by the time of decoding, and some groups are open.
        container.seek(int(timing[keyframes[-2], 1]), stream=stream)
    done, count, frame = 0, 0, None
    may_skip = stamped and is_h264
    for packet in _needed_packets(container, stream, timing, goals) if may_skip else container.demux(stream):
        for frame in packet.decode():
            place = frame.pts if stamped else count
            count += 1
            while place is not None and place >= goals[done]:
                yield frame
                if (done := done + 1) == len(goals):
                    return
    # A cut file can end in a few frames that refer to what was cut off.
    if frame is None or numbers[done] < len(timing) - 10:
        raise ValueError(f"it is truncated or damaged after {timing[numbers[done], 0]:.1f} seconds")
    yield from [frame] * (len(goals) - done)
