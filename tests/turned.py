"""An image as cameras store it under each EXIF orientation."""

import numpy as np
from PIL import Image

UPRIGHT = np.array(
    [[(250, 0, 0), (0, 250, 0), (0, 0, 250)], [(0, 0, 0), (120, 120, 120), (250, 250, 250)]], np.uint8
)
UPRIGHT = UPRIGHT.repeat(16, 0).repeat(16, 1)
# How a camera stores an upright image under each tag.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def save_turned(path, upright, orientation, tagged=True):
    exif = Image.Exif()
    exif[0x0112] = orientation if tagged else 1
    Image.fromarray(np.ascontiguousarray(STORED[orientation](upright))).save(path, exif=exif)
