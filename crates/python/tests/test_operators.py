"""The operators, against plain NumPy."""

import numpy as np
import pytest
from manylane import HalideError, operators
from numpy.lib.stride_tricks import sliding_window_view


def noise(shape, dtype):
    top = 65536 if dtype == "uint16" else 256
    return np.random.default_rng(1).integers(0, top, shape).astype(dtype)


# The last is planar in memory.
IMAGES = [noise((37, 70), "uint8"), noise((9, 50, 3), "uint16"), noise((2, 21, 5), "float32").T]


def windows(image, radius):
    padding = [(radius, radius)] * 2 + [(0, 0)] * (image.ndim - 2)
    padded = np.pad(image.astype(float), padding, "reflect")
    return sliding_window_view(padded, (2 * radius + 1,) * 2, (0, 1))


def assert_near(result, exact, tolerance=0.501):
    assert result.shape == exact.shape and np.abs(result - exact).max() <= tolerance


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_transpose(dtype):
    image = noise((75, 130), dtype)
    for view in (image, image[3:, 1:], image[:3, ::2], image.reshape(75, 65, 2)):
        assert np.array_equal(operators.transpose(view), view.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("image", "radius"), [*zip(IMAGES, (1, 2, 1), strict=True), (IMAGES[0], 9)]
)
def test_windows(image, radius):
    near = windows(image, radius)
    assert_near(operators.box_blur(image, radius), near.mean((-2, -1)))
    assert_near(operators.dilate(image, radius), near.max((-2, -1)), 0)
    assert_near(operators.erode(image, radius), near.min((-2, -1)), 0)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / 1.3) ** 2)
    exact = near @ weights @ weights / weights.sum() ** 2
    assert_near(operators.gaussian_blur(image, radius, 1.3), exact, 1.5)


@pytest.mark.parametrize("image", IMAGES)
def test_sobel_and_resize(image):
    near, top = windows(image, 1), np.inf if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    gradients = abs(near @ [-1, 0, 1] @ [1, 2, 1]) + abs(near @ [1, 2, 1] @ [-1, 0, 1])
    assert_near(operators.sobel(image), np.minimum(gradients, top), 0)

    def resampled(line, count):
        centres = (np.arange(count) + 0.5) * len(line) / count - 0.5
        return np.interp(centres, np.arange(len(line)), line)

    exact = np.apply_along_axis(resampled, 1, np.apply_along_axis(resampled, 0, image, 20), 33)
    assert_near(operators.resize(image, 33, 20), exact, 1)


def test_the_default_gaussian_is_binomial():
    exact = windows(IMAGES[0], 2) @ [1, 4, 6, 4, 1] @ [1, 4, 6, 4, 1] / 256
    assert_near(operators.gaussian_blur(IMAGES[0], 2), np.floor(exact + 0.5), 0)


def test_colours():
    rgb = noise((5, 40, 3), "uint8")
    assert_near(operators.convert(rgb, "rgb", "gray"), rgb @ [0.299, 0.587, 0.114])
    opaque = np.full((5, 40, 1), 255)
    assert np.array_equal(
        operators.convert(rgb, "rgb", "bgra"), np.dstack([rgb[..., ::-1], opaque])
    )
    ycbcr = operators.convert(rgb, "rgb", "ycbcr")
    assert_near(operators.convert(ycbcr, "ycbcr", "rgb"), rgb.astype(float), 2)


def test_histogram():
    gray, deep = noise((300, 401), "uint8"), IMAGES[1]
    assert np.array_equal(operators.histogram(gray), np.bincount(gray.ravel()))
    expected = [np.bincount(plane.ravel(), minlength=65536) for plane in deep.T]
    assert np.array_equal(operators.histogram(deep), expected)


def test_bad_requests():
    for request, message in [
        (lambda: operators.sobel(np.zeros((4, 4))), "the image is float64"),
        (lambda: operators.sobel(np.zeros((4, 4, 5), "uint8")), "5 channels"),
        (lambda: operators.dilate(IMAGES[0], 500), "a radius is at most 127"),
        (lambda: operators.erode(IMAGES[0], out=IMAGES[1]), "the output must be"),
        (lambda: operators.convert(IMAGES[0], "rgb", "gray"), "rgb has 3 channels"),
        (lambda: operators.convert(IMAGES[0], "gray", "hsv"), "not one of gray"),
    ]:
        with pytest.raises(HalideError, match=message):
            request()


def test_a_transposition_too_large_for_the_cache():
    image = np.arange(2560 * 2600, dtype="uint32").reshape(2560, 2600)
    result = operators.transpose(image)
    assert np.array_equal(result, image.T)
    # The same code, for a result whose rows do not start on cache lines.
    shifted = np.zeros(image.size + 1, "uint32")[1:].reshape(result.shape)
    assert np.array_equal(operators.transpose(image, shifted), result)
