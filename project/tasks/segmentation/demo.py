"""The segmenter's demo data: discs, squares and triangles of any colour, on a noisy ground."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

IMAGES, SIDE = 80, 96
CORNERS = {"disc": 40, "square": 4, "triangle": 3}


def write_shapes(folder: Path) -> None:
    generator = np.random.default_rng(0)
    (folder / "classes.txt").write_text("\n".join(["ground", *CORNERS]) + "\n")
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number in range(IMAGES):
        ground = generator.uniform(20, 90, 3) + generator.uniform(-20, 20, (SIDE, SIDE, 3))
        image, mask = Image.fromarray(ground.astype(np.uint8)), Image.new("L", (SIDE, SIDE))
        for quarter in generator.permutation(4)[:3]:
            centre = SIDE / 4 + SIDE / 2 * np.array(divmod(quarter, 2)) + generator.uniform(-4, 4, 2)
            circle, kind = (*centre, generator.uniform(15, 23)), int(generator.integers(len(CORNERS)))
            corners, angle = list(CORNERS.values())[kind], generator.uniform(0, 360)
            colour = tuple(generator.integers(110, 256, 3).tolist())
            ImageDraw.Draw(image).regular_polygon(circle, corners, angle, fill=colour)
            ImageDraw.Draw(mask).regular_polygon(circle, corners, angle, fill=kind + 1)
        image.save(folder / "images" / f"{number:03}.png")
        mask.save(folder / "masks" / f"{number:03}.png")
