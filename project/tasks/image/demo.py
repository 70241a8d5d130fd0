"""The image classifier's demo data: the handwritten digits that come with scikit-learn.

They are the test set of Alpaydin and Kaynak's "Optical Recognition of Handwritten Digits", from the UCI
Machine Learning Repository.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits


def write_digits(folder: Path) -> None:
    digits = load_digits()
    for number, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(digit)).mkdir(exist_ok=True)
        Image.fromarray((ink * 255 / 16).astype(np.uint8)).save(folder / str(digit) / f"{number:04}.png")
