"""Sensor noise of LIBERO-Plus's five kinds. Strength 0 to 1 spans its severities, scaled to the image's size."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

REFERENCE_SIZE = 256  # at which the sizes below are pixels


def _pixels(image: np.ndarray, least: float, most: float, strength: float) -> float:
    return (least + strength * (most - least)) * len(image) / REFERENCE_SIZE


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="nearest")


def _look_up(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows, columns = (
        np.rint(axis).astype(int).clip(0, size - 1) for axis, size in zip((rows, columns), image.shape, strict=False)
    )
    return image[rows, columns]


def motion_blur(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """A trail in a random direction. Like the other four, it maps (height, width, 3) values from 0 to 1."""
    sigma, angle = _pixels(image, 2, 20, strength), np.radians(random.uniform(-45, 45))
    rows, columns = np.indices(image.shape[:2])
    distances = np.linspace(0, 3 * sigma, 24)
    trail = [_look_up(image, rows + d * np.sin(angle), columns + d * np.cos(angle)) for d in distances]
    return np.average(trail, axis=0, weights=np.exp(-0.5 * (distances / sigma) ** 2))


def gaussian_blur(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """A lens out of focus."""
    return _blur(image, _pixels(image, 1, 10, strength))


def zoom_blur(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Streaks from the centre outwards."""
    centre = (np.array(image.shape[:2])[:, None, None] - 1) / 2
    offsets = np.indices(image.shape[:2]) - centre
    zooms = np.linspace(1, 1.1 + 0.45 * strength, 16)
    return np.mean([_look_up(image, *(centre + offsets / zoom)) for zoom in zooms], axis=0)


def fog(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """A random cloud over the image."""
    thickness, smoothness = 0.5 + 4.5 * strength, 3 - 1.7 * strength
    cloud = np.zeros(image.shape[:2])
    for octave in range(6):
        coarse = random.uniform(size=(2 ** (octave + 1) + 1,) * 2)
        cloud += ndimage.zoom(coarse, np.divide(cloud.shape, coarse.shape), order=1) / smoothness ** (2 * octave)
    cloud = (cloud - cloud.min()) / np.ptp(cloud)
    return (image + thickness * cloud[..., None]) * image.max() / (image.max() + thickness)


def glass_blur(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Pixels scattered, as by frosted glass."""
    sigma, reach = _pixels(image, 0.5, 2.5, strength), _pixels(image, 1, 5, strength)
    image = _blur(image, sigma)
    for _ in range(round(3 - 2 * strength)):
        image = _look_up(image, *(np.indices(image.shape[:2]) + random.normal(0, reach / 1.5, (2, *image.shape[:2]))))
    return _blur(image, sigma)


CORRUPTIONS: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    function.__name__: function for function in (motion_blur, gaussian_blur, zoom_blur, fog, glass_blur)
}


def corrupt(image: np.ndarray, kind: str, strength: float, random: np.random.Generator) -> np.ndarray:
    """(height, width, 3) bytes."""
    return np.rint(255 * CORRUPTIONS[kind](image / 255, strength, random).clip(0, 1)).astype(np.uint8)
