"""Small data sets, written as the files that users bring."""

import io
import struct
from fractions import Fraction
from pathlib import Path

import av
import h5py
import numpy as np
from crc32c import crc32c
from PIL import Image
from tfrecord import example_pb2

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}


def picture(path, colour=(128, 128, 128), size=(12, 10), seed=0, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8)).save(path, **options)
    return path


def photos(root, count=10, suffix="png"):
    for place, (name, colour) in enumerate(COLOURS.items()):
        for number in range(count):
            picture(Path(root) / name / f"{number}.{suffix}", colour, seed=place * 1000 + number)
    return Path(root)


def video(
    path, frames, fps=10, codec="libx264", pixels="yuv420p", stamps=None, options=None, title="", **muxer
):
    """`stamps` are in milliseconds."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, rate=fps, options=options or {})
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames[0].shape[:2], pixels
        encoder.bit_rate = 500_000
        if stamps is not None:
            stream.time_base = encoder.time_base = Fraction(1, 1000)
        for number, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(array, format="rgb24")
            if stamps is not None:
                frame.pts, frame.time_base = stamps[number], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def set_display_matrix(path, a, b, c, d):
    """Make an MP4 file's track show its point (x, y) at (ax + cy, bx + dy)."""
    content = bytearray(path.read_bytes())
    matrix = [number << 16 for number in (a, b, 0, c, d, 0, 0, 0)]
    struct.pack_into(">8i", content, content.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(content)


def flat(colour, height=16, width=16):
    return np.full((height, width, 3), colour, np.uint8)


def numbered_frames(count, height=16, width=16):
    """Frame n is the grey 8n."""
    return [flat(8 * number, height, width) for number in range(count)]


def timelines(root, count=8):
    """Videos of different lengths and sizes, in which each colour is shown once."""
    generator, lines = np.random.default_rng(0), ["path,start,end,label"]
    for number in range(count):
        frames = []
        for name in generator.permutation(list(COLOURS)):
            length = 2 * int(generator.integers(2, 6))
            lines.append(f"v{number}.mp4,{len(frames) / 10},{(len(frames) + length) / 10},{name}")
            frames += [flat(np.add(COLOURS[name], number), 16, 16 + 2 * number)] * length
        video(Path(root) / f"v{number}.mp4", frames)
    (Path(root) / "segments.csv").write_text("\n".join(lines))
    return Path(root) / "segments.csv"


def scenes(root, count=10, values=(0, 1, 2)):
    """Blocks of colour with their masks, in several sizes. The first row of each mask is 255."""
    generator, root = np.random.default_rng(0), Path(root)
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    for number in range(count):
        labels = generator.integers(3, size=(3 + number % 2, 4)).repeat(6, 0).repeat(6, 1)
        pixels = np.array(list(COLOURS.values()))[labels] + generator.integers(-30, 30, (*labels.shape, 3))
        mask = np.array(values, np.uint8)[labels]
        mask[0] = 255
        Image.fromarray(pixels.astype(np.uint8)).save(root / "images" / f"{number}.png")
        Image.fromarray(mask).save(root / "masks" / f"{number}.png")
    return root


def fields(root, count=10, size=(32, 48), label_key="labels_0", channels_last=True, stats="table"):
    """Climate files in which class c raises channel c. Channel n runs from 10n to 10n + 4."""
    generator, root = np.random.default_rng(0), Path(root)
    root.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        labels = generator.integers(3, size=(size[0] // 16, size[1] // 16)).repeat(16, 0).repeat(16, 1)
        data = (
            generator.random((*size, 16), np.float32)
            + 3 * (labels[..., None] == np.arange(16))
            + 10 * np.arange(16)
        )
        with h5py.File(root / f"data-{number}.h5", "w") as file:
            file["climate/data"] = (data if channels_last else data.transpose(2, 0, 1)).astype(np.float32)
            file[f"climate/{label_key}"] = labels
    low = 10.0 * np.arange(16)
    if stats:
        with h5py.File(root / "stats.h5", "w") as file:
            if stats == "table":
                file["climate/stats"] = np.column_stack([low + 1, low + 4, low, np.ones(16)])
            else:
                file["climate/minval"], file["climate/maxval"] = low, low + 4
    return root


def shard(path, labels):
    """Write a TFRecord file, and return its records' offsets."""

    def checksum(content):
        crc = crc32c(content)
        return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    Path(path).parent.mkdir(exist_ok=True)
    offsets = []
    with open(path, "wb") as file:
        for label in labels:
            png, example = io.BytesIO(), example_pb2.Example()
            Image.new("RGB", (10, 10), (60 * label, 0, 0)).save(png, "PNG")
            example.features.feature["image/encoded"].bytes_list.value.append(png.getvalue())
            example.features.feature["image/class/label"].int64_list.value.append(label)
            content = example.SerializeToString()
            length = struct.pack("<Q", len(content))
            offsets.append(file.tell())
            file.write(length + checksum(length) + content + checksum(content))
    return offsets


def served(data, input_spec, stage="fit"):
    """A data module that is ready to load, without a model."""
    data.setup(stage)
    data.serve(data.spec, input_spec)
    return data


def fill_caches(data, encoder=None):
    """What `FillCaches` does, without a trainer."""
    for job in data.cache_jobs(data.stage_rows("fit"), encoder):
        with job.store.writer() as add:
            for place, array in filter(None, job.produce(np.arange(len(job.keys)))):
                add(job.keys[place], array)
        job.use(job.store.find(job.keys))


def mixtures(root, count=64):
    """Images in which each colour is on or off, with tables of those tags and of two numbers."""
    generator, root = np.random.default_rng(0), Path(root)
    tables = {"tags": ["path,label"], "numbers": ["path,price,dose"]}
    for number in range(count):
        red, green, blue = colour = 30 + 120 * (number >> np.arange(3) & 1) + generator.integers(0, 70, 3)
        picture(root / f"{number}.png", colour, seed=number)
        tags = [name for name, level in zip(COLOURS, (blue, green, red), strict=True) if level > 128]
        tables["tags"].append(f"{number}.png,{' '.join(tags)}")
        tables["numbers"].append(f"{number}.png,{5000 + 20 * red},{-1e-8 * green}")
    for kind, lines in tables.items():
        (root / f"{kind}.csv").write_text("\n".join(lines))
    return {kind: root / f"{kind}.csv" for kind in tables}
