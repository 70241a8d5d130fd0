"""HDR video in the colours of an ordinary screen. The curves are those of ITU-R BT.2100."""

import functools

import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18  # transfer characteristics, as FFmpeg numbers them
WIDE_PRIMARIES = (9, 2)  # BT.2020, which HDR also has where it names none
WHITE = 203  # cd/m², by ITU-R BT.2408
HLG_PEAK, HLG_GAMMA = 1000, 1.2  # of the reference display
LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
WIDE_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
LEVELS = 65536


def to_srgb(signal: NDArray[np.uint16], transfer: int, primaries: int) -> NDArray[np.uint8]:
    """From (H, W, 3) values on a PQ or HLG curve. What is brighter than white is dimmed, in its own hue."""
    light = _light_table(transfer).take(signal)
    if transfer == HLG:  # it holds the scene's light, to which a display adds contrast
        light *= HLG_PEAK / WHITE * (light @ LUMINANCE)[..., None] ** (HLG_GAMMA - 1)
    if primaries in WIDE_PRIMARIES:
        light = (light @ WIDE_TO_SRGB.T).clip(min=0)
    brightest = functools.reduce(np.maximum, np.dsplit(light, 3))  # many times quicker than `max`
    return _srgb_table().take((light * ((LEVELS - 1) / brightest.clip(min=1))).astype(np.uint16))


@functools.cache
def _light_table(transfer: int) -> NDArray[np.float32]:
    """For PQ, in units of white. For HLG, from 0 to 1."""
    signal = np.linspace(0, 1, LEVELS)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    power = signal ** (1 / 78.84375)
    share = ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    return (share * 10000 / WHITE).astype(np.float32)


@functools.cache
def _srgb_table() -> NDArray[np.uint8]:
    light = np.linspace(0, 1, LEVELS)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)
