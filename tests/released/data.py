"""The data of the stored runs. It is lossless and has no random numbers, so no library's version changes it.

The stored scores belong to exactly these files: add new functions rather than change these.
"""

import av
import numpy as np
from PIL import Image

COLOURS = {"blue": (60, 70, 170), "green": (70, 170, 60), "red": (170, 60, 70)}


def textured(colours, number):
    """(H, W, 3) colours under a pattern that differs with `number`."""
    places = np.arange(np.size(colours)).reshape(np.shape(colours))
    return (colours + (places * places * 7 + places * number * 13 + number * 29) % 101 - 50).astype(np.uint8)


def image(root):
    for place, (name, colour) in enumerate(COLOURS.items()):
        (root / name).mkdir(parents=True)
        for number in range(10):
            pixels = textured(np.full((10, 13, 3), colour), 10 * place + number)
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def video(root):
    root.mkdir(parents=True)
    lines = ["path,start,end,label"]
    for number in range(8):
        frames = []
        for name in np.roll(list(COLOURS), number):
            start, length = len(frames), 4 + 2 * ((number + len(frames)) % 3)
            lines.append(f"{number}.mkv,{start / 10},{(start + length) / 10},{name}")
            frames += [textured(np.full((8, 12, 3), COLOURS[name]), number + n) for n in range(length)]
        with av.open(str(root / f"{number}.mkv"), "w") as container:
            stream = container.add_stream("ffv1", rate=10)
            stream.codec_context.height, stream.codec_context.width = 8, 12
            stream.codec_context.pix_fmt = "bgr0"
            for pixels in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    (root / "segments.csv").write_text("\n".join(lines))
    return root / "segments.csv"


def segmentation(root):
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    for number in range(10):
        labels = ((np.arange(12) ** 2 // 2 + number) % 3).reshape(3, 4).repeat(4, 0).repeat(4, 1)
        pixels = textured(np.array(list(COLOURS.values()))[labels], number)
        Image.fromarray(pixels).save(root / "images" / f"{number}.png")
        Image.fromarray(labels.astype(np.uint8)).save(root / "masks" / f"{number}.png")
    return root


def tutorial(root):
    root.mkdir(parents=True)
    numbers = np.sin(np.arange(160.0) ** 2).reshape(40, 4)
    np.savetxt(root / "rows.csv", np.c_[numbers, numbers[:, 0] + numbers[:, 3] > 0], "%.3f", ",")
    return root / "rows.csv"


def labelled_table(root, header, cells):
    """The images of `image`, listed with other labels."""
    image(root)
    lines = [f"{name}/{number}.png,{cells(name, number)}" for name in COLOURS for number in range(10)]
    (root / "labels.csv").write_text("\n".join([f"path,{header}", *lines]))
    return root / "labels.csv"


def tags(root):
    return labelled_table(root, "label", lambda name, number: f"{name} odd" if number % 2 else name)


def numbers(root):
    return labelled_table(root, "r,g", lambda name, number: f"{COLOURS[name][0] + number},{COLOURS[name][1]}")


def clips(root):
    """The videos of `video`, each labelled with its first colour."""
    video(root).unlink()
    lines = [f"{number}.mkv,{np.roll(list(COLOURS), number)[0]}" for number in range(8)]
    (root / "clips.csv").write_text("\n".join(["path,label", *lines]))
    return root / "clips.csv"
