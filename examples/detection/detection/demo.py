"""Demo data: discs and squares on images of several sizes, with COCO's JSON."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw


def write_shapes(folder: Path, count: int = 40) -> None:
    pick = random.Random(0).randint
    images, boxes = [], []
    for number in range(count):
        image = Image.new("RGB", (pick(240, 320), pick(180, 240)), (pick(0, 80), pick(0, 80), pick(0, 80)))
        pen = ImageDraw.Draw(image)
        for column in range(number % 4):  # some images hold nothing
            kind, side, colour = pick(0, 1), pick(30, 70), (pick(120, 255), pick(120, 255), pick(120, 255))
            x, y = 80 * column + pick(0, 78 - side), pick(0, image.height - side)
            (pen.rectangle if kind else pen.ellipse)((x, y, x + side - 1, y + side - 1), colour)
            boxes.append({"image_id": number, "category_id": kind, "bbox": [x, y, side, side]})
        image.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png"})
    kinds = [{"id": 0, "name": "disc"}, {"id": 1, "name": "square"}]
    coco = {"images": images, "annotations": boxes, "categories": kinds}
    (folder / "boxes.json").write_text(json.dumps(coco))
