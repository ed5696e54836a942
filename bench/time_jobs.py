"""Times a whole job of one application, through OpenCL or on the application's own CPU code."""

import argparse
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from drivers import median_seconds, report

# It does the job once, and returns what it made.
Run = Callable[[], bytes | memoryview]


def opencv(is_native: bool, folder: Path) -> Run:
    """Sharpens a 4K frame, grades it and blends it with the original."""
    os.environ["OPENCV_OPENCL_DEVICE"] = "disabled" if is_native else ":CPU:"
    import cv2

    assert cv2.ocl.useOpenCL() != is_native
    frame = np.random.default_rng(0).integers(0, 256, (2160, 3840), np.uint8)
    source = frame if is_native else cv2.UMat(frame)

    def run() -> memoryview:
        image = cv2.multiply(source, 1 / 255, dtype=cv2.CV_32F)
        sharp = cv2.addWeighted(image, 1.6, cv2.GaussianBlur(image, (5, 5), 1), -0.6, 0)
        graded = cv2.sqrt(cv2.max(cv2.multiply(sharp, sharp), 0.01))
        result = cv2.convertScaleAbs(cv2.addWeighted(graded, 0.7, image, 0.3, 0), alpha=255)
        return (result if is_native else result.get()).data

    return run


def ffmpeg(is_native: bool, folder: Path) -> Run:
    """Puts 20 frames of 1080p through five filters."""
    filters = ["avgblur", "unsharp", "sobel", "dilation", "erosion"]
    on_device = ["hwupload", *(f"{name}_opencl" for name in filters), "hwdownload"]
    graph = ",".join(["format=yuv420p", *(filters if is_native else on_device), "format=yuv420p"])
    device = [] if is_native else ["-init_hw_device", "opencl=cl:0.0", "-filter_hw_device", "cl"]
    source = ["-f", "lavfi", "-i", "testsrc2=s=1920x1080", "-frames:v", "20"]
    command = [
        "ffmpeg",
        "-nostdin",
        "-v",
        "error",
        *device,
        *source,
        "-vf",
        graph,
        "-f",
        "crc",
        "-",
    ]
    return lambda: subprocess.check_output(command)


def darktable(is_native: bool, folder: Path) -> Run:
    """Develops a raw file of 6 megapixels with the default modules."""
    import tifffile

    rows, columns = np.ogrid[:2000, :3000]
    scene = 6000 + 5000 * np.sin(rows / 70) * np.cos(columns / 110)
    mosaic = np.random.default_rng(0).poisson(scene).astype(np.uint16)
    identity = [part for entry in np.eye(3, dtype=int).flat for part in (entry, 1)]
    tags = {
        "Make": ("s", 0, "Synthetic"),
        "Model": ("s", 0, "Camera"),
        "CFARepeatPatternDim": ("H", 2, (2, 2)),
        "CFAPattern": ("B", 4, (0, 1, 1, 2)),
        "DNGVersion": ("B", 4, (1, 4, 0, 0)),
        "WhiteLevel": ("H", 1, 16383),
        "ColorMatrix1": ("2i", 9, identity),
        "CalibrationIlluminant1": ("H", 1, 21),
        "AsShotNeutral": ("2I", 3, (1,) * 6),
    }
    extra = [(name, *value) for name, value in tags.items()]
    tifffile.imwrite(folder / "in.dng", mosaic, photometric="cfa", subfiletype=0, extratags=extra)
    output, settings = folder / "out.pfm", folder / "darktablerc"
    command: list[str | Path] = ["darktable-cli", folder / "in.dng", output, "--core", "-d", "perf"]
    command += ["--configdir", folder, "--cachedir", folder]
    command += ["--disable-opencl"] if is_native else ["--conf", "opencl=true"]

    def develop() -> bytes:
        output.unlink(missing_ok=True)
        return subprocess.check_output(command, stderr=subprocess.STDOUT)

    # The first run writes a CPU device down as disabled.
    develop()
    enabled = r"\1=0 0 0 16 16 128 0 0 1.0 0.0"
    settings.write_text(re.sub(r"(?m)^(cldevice_v4_[a-z0-9]+)=.*", enabled, settings.read_text()))

    def run() -> bytes:
        assert (b"on GPU" in develop()) != is_native
        return output.read_bytes()

    return run


def tinygrad(is_native: bool, folder: Path) -> Run:
    """Runs a residual network of six convolutions on 8 images of 64 by 64."""
    os.environ["DEV"] = "CPU" if is_native else "CL"
    from tinygrad import Tensor, TinyJit, nn

    Tensor.manual_seed(0)
    layers = [(nn.Conv2d(32, 32, 3, padding=1), nn.GroupNorm(4, 32)) for _ in range(6)]
    images = Tensor.randn(8, 32, 64, 64).realize()

    def forward(values: Tensor) -> Tensor:
        for convolution, norm in layers:
            values = values + norm(convolution(values)).relu()
        return values.realize()

    compiled = TinyJit(forward)
    return lambda: compiled(images).numpy().data


def openmm(is_native: bool, folder: Path) -> Run:
    """Takes 10 steps of a protein in water, with PME. Its sums have no fixed order."""
    import openmm
    from openmm import app

    protein = app.PDBFile(str(Path(app.__file__).parent / "data/test.pdb"))
    system = app.ForceField("amber99sb.xml", "tip3p.xml").createSystem(
        protein.topology, nonbondedMethod=app.PME, nonbondedCutoff=0.9, constraints=app.HBonds
    )
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    platform = openmm.Platform.getPlatformByName("CPU" if is_native else "OpenCL")
    context = openmm.Context(system, integrator, platform)
    context.setPositions(protein.positions)

    def run() -> bytes:
        integrator.step(10)
        context.getState(getPositions=True)
        return b""

    return run


JOBS = {job.__name__: job for job in (opencv, ffmpeg, darktable, tinygrad, openmm)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("warm", type=float, help="seconds of untimed runs")
    parser.add_argument("--native", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = JOBS[options.job](options.native, Path(folder))
        run()
        median_seconds(run, options.warm)
        report(seconds=median_seconds(run, 1), checksum=zlib.crc32(run()))


if __name__ == "__main__":
    main()
