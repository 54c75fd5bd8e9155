"""Random images with the statistics of photographs. White noise makes a model behave unlike it does in use."""

import numpy as np

from normviz.files.weights import Array

_CHANNELS = (1, 3)
_LEAST_SIDE = 16
_COLOUR = 0.4
"""How much the channels differ from each other, beside the brightness that they share."""
DARKEST, BRIGHTEST = -2.1, 2.6
"""The values of black and white in an image that is normalized as for ImageNet."""


def is_picture(shape: tuple[int, ...]) -> bool:
    return _channel_axis(shape) is not None


def pictures(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """A batch of random images of unit variance, in which the amplitude falls with the spatial frequency."""
    axis = _channel_axis(shape) or 1
    batch, height, width = (size for position, size in enumerate(shape) if position != axis)
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    spectra = np.fft.rfft2(rng.standard_normal((batch, 1 + shape[axis], height, width)))
    planes = np.fft.irfft2(spectra / np.maximum(frequencies, 1 / max(height, width)), (height, width))
    images = planes[:, :1] + _COLOUR * planes[:, 1:]
    images /= images.std(axis=(1, 2, 3), keepdims=True)
    return np.moveaxis(images.clip(DARKEST, BRIGHTEST), 1, axis)


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) != 4 or not shape[0]:
        return None
    if shape[1] in _CHANNELS and min(shape[2:]) >= _LEAST_SIDE:
        return 1
    return 3 if shape[3] in _CHANNELS and min(shape[1:3]) >= _LEAST_SIDE else None
