"""Small jobs for real applications, whose launches `cargo xtask bench --applications` records.

Each uses its application's public interface, on the first OpenCL device. Nobody reads the kernels
that they launch, or tunes for them. The argument names a job. With none, the names are printed.
"""

import io
import os
import sys
from collections.abc import Callable
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

JOBS: dict[str, Callable[[], None]] = {}


def job(function: Callable[[], None]) -> Callable[[], None]:
    JOBS[function.__name__] = function
    return function


def diffraction_image(side: int) -> NDArray[np.int32]:
    """The counts of a detector: rings on a falling background, with noise."""
    radius = np.hypot(*(np.indices((side, side)) - side / 2))
    mean = 200 * np.exp(-radius / 300) * (1 + 3 * np.cos(radius / 17) ** 40)
    return np.random.default_rng(1).poisson(mean).astype(np.int32)


@job
def bempp() -> None:
    """Boundary elements: dense operators and a potential on a sphere."""
    api: Any = import_module("bempp_cl.api")
    api.DEFAULT_DEVICE_INTERFACE = "opencl"
    space = api.function_space(api.shapes.regular_sphere(3), "P", 1)
    api.operators.boundary.helmholtz.double_layer(space, space, space, 2.5).weak_form()
    points = 2 + np.random.default_rng(1).random((3, 2000))
    ones = api.GridFunction(space, coefficients=np.ones(space.global_dof_count))
    api.operators.potential.laplace.single_layer(space, points).evaluate(ones)


@job
def lightgbm() -> None:
    """Gradient boosting: histograms of features."""
    library = import_module("lightgbm")
    features = np.random.default_rng(1).normal(size=(100_000, 24))
    target = features[:, 0] * features[:, 1] + np.sin(features[:, 2])
    settings = {"device": "gpu", "gpu_platform_id": 0, "gpu_device_id": 0, "max_bin": 63}
    library.train(settings | {"verbose": -1}, library.Dataset(features, target), 2)


@job
def mot() -> None:
    """Many small non-linear fits, by two methods."""
    optimize = import_module("mot.optimize")
    function = import_module("mot.lib.cl_function").SimpleCLFunction.from_string
    cost = function(
        """double valley(local const mot_float_type* const x, void* data,
                         local mot_float_type* terms) {
            double sum = 0;
            for (uint i = 0; i < 3; i++)
                sum += 100 * pown(x[i + 1] - x[i] * x[i], 2) + pown(1 - x[i], 2);
            return sum;
        }"""
    )
    starts = np.random.default_rng(1).uniform(-2, 2, (500, 4))
    for method in ("Powell", "Nelder-Mead"):
        optimize.minimize(cost, starts, method=method)


@job
def myokit() -> None:
    """A wave in a sheet of heart cells."""
    library = import_module("myokit")
    model, protocol, _ = library.load("example")
    sheet = library.SimulationOpenCL(model, protocol, ncells=(192, 192))
    sheet.run(0.2, log=library.LOG_NONE)


@job
def pyfai() -> None:
    """X-ray diffraction: integration around rings, and rejection of outliers."""
    detector = import_module("pyFAI.detectors").Detector(1e-4, 1e-4, max_shape=(600, 600))
    rings = import_module("pyFAI.integrator.azimuthal").AzimuthalIntegrator(
        dist=0.1, poni1=0.03, poni2=0.03, detector=detector, wavelength=1e-10
    )
    image = diffraction_image(600)
    rings.integrate1d(image, 1000, method=("bbox", "csr", "opencl", (0, 0)))
    method = ("no", "csr", "opencl", (0, 0))
    rings.sigma_clip(image, npt=500, error_model="azimuthal", method=method)


@job
def sasmodels() -> None:
    """Small-angle scattering from particles of many sizes and orientations."""
    os.environ["SAS_OPENCL"] = "0:0"
    core, direct = import_module("sasmodels.core"), import_module("sasmodels.direct_model")
    q = np.logspace(-3, -0.5, 512)
    plane = [axis.ravel() for axis in np.meshgrid(*[np.linspace(-0.2, 0.2, 96)] * 2)]
    for name, vectors, spread in (
        ("triaxial_ellipsoid", [q], {}),
        ("core_shell_bicelle", plane, {"radius_pd": 0.1, "radius_pd_n": 15}),
    ):
        kernel = core.load_model(name, platform="ocl").make_kernel(vectors)
        direct.call_kernel(kernel, spread)


@job
def silx() -> None:
    """Decoding a detector's compressed frames."""
    image = diffraction_image(1024)
    codec = import_module("silx.opencl.codec.byte_offset").ByteOffset(dec_size=image.size)
    codec.decode(codec.encode_to_bytes(image))
    with import_module("h5py").File(io.BytesIO(), "w") as file:
        compression = import_module("hdf5plugin").Bitshuffle()
        frames = file.create_dataset("frames", data=image, chunks=image.shape, **compression)
        _, chunk = frames.id.read_direct_chunk((0, 0))
    lz4 = import_module("silx.opencl.codec.bitshuffle_lz4").BitshuffleLz4
    lz4(len(chunk), image.size, dtype=image.dtype).decompress(chunk)


@job
def xrt() -> None:
    """The radiation of an undulator."""
    sources = import_module("xrt.backends.raycing.sources")
    undulator: Any = sources.Undulator(
        eE=3.0, eI=0.5, period=20, n=40, K=1.5, eMin=6000, eMax=6100, gNodes=16, targetOpenCL=(0, 0)
    )
    angles = np.linspace(-5e-5, 5e-5, 33)
    undulator.intensities_on_mesh(np.linspace(6000, 6100, 8), angles, angles)


if __name__ == "__main__":
    if sys.argv[1:]:
        # A recording needs sources, so no application may find the binaries that it cached.
        with TemporaryDirectory() as os.environ["HOME"]:
            JOBS[sys.argv[1]]()
    else:
        print(*JOBS)
