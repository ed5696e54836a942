"""Times layers forwards and backwards, as `@hl.function`s and in eager PyTorch.

Run it with a Python that has both: `python bench/compare_layers.py [--device cuda]`.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import manylane as hl
import torch
from torch.nn.functional import grid_sample

x, y, z, c, n = hl.vars("x y z c n")


def interpolated(
    at: Callable[[hl.Expr], Any], position: hl.Expr, extent: hl.Expr, below: hl.Expr | None = None
) -> hl.Expr:
    """Linear interpolation along one dimension, with its edges repeated."""
    below = hl.i32(hl.floor(position)) if below is None else below
    first, second = (at(hl.clamp(below + step, 0, extent - 1)) for step in (0, 1))
    return hl.lerp(first, second, position - below)


@hl.function
def slice_grid(
    grid: hl.ImageParam, guide: hl.ImageParam, image: hl.ImageParam, *, cell: int = 0
) -> hl.Func:
    """HDRNet's layer. A bilateral grid of affine colour maps is sliced by a guide, and applied.

    If each cell is the same even number of pixels wide and high, `cell` may say so.
    """

    def stretched(at: Callable[[hl.Expr], Any], dimension: int) -> hl.Expr:
        pixel, extent = (x, y)[dimension], grid.dim(dimension).extent()
        position = (pixel + 0.5) * (hl.f32(extent) / image.dim(dimension).extent()) - 0.5
        return interpolated(at, position, extent, (pixel - cell // 2) // cell if cell else None)

    rows, cells, maps, out = hl.funcs("rows cells maps out")
    rows[x, y, z, c, n] = stretched(lambda at: grid[at, y, z, c, n], 0)
    cells[x, y, z, c, n] = stretched(lambda at: rows[x, at, z, c, n], 1)
    depth = grid.dim(2).extent()
    level = guide[x, y, n] * depth - 0.5
    maps[x, y, c, n] = interpolated(lambda at: cells[x, y, at, c, n], level, depth)
    products = (maps[x, y, 4 * c + k, n] * image[x, y, k, n] for k in range(3))
    out[x, y, c, n] = sum(products, maps[x, y, 4 * c + 3, n])
    return out


def centres(like: torch.Tensor) -> list[torch.Tensor]:
    """The x and the y of each pixel, from -1 to 1."""
    steps = [(torch.arange(it, device=like.device) + 0.5) * (2 / it) - 1 for it in like.shape[-2:]]
    return [it.expand_as(like) for it in torch.meshgrid(*steps, indexing="ij")[::-1]]


def slice_grid_in_torch(
    grid: torch.Tensor, guide: torch.Tensor, image: torch.Tensor
) -> torch.Tensor:
    places = torch.stack([*centres(guide), 2 * guide - 1], -1)[:, None]
    maps = grid_sample(grid, places, padding_mode="border", align_corners=False)
    weights, bias = maps.view(len(image), 3, 4, *image.shape[-2:]).split([3, 1], 2)
    return (weights * image[:, None]).sum(2) + bias.squeeze(2)


@hl.function
def warp(image: hl.ImageParam, flow: hl.ImageParam) -> hl.Func:
    """Moves each pixel by a flow field."""

    def row(at_y: hl.Expr) -> hl.Expr:
        return interpolated(lambda at: image[at, at_y, c, n], x + flow[x, y, 0, n], image.width())

    return hl.lambda_func(x, y, c, n, interpolated(row, y + flow[x, y, 1, n], image.height()))


def warp_in_torch(image: torch.Tensor, flow: torch.Tensor) -> torch.Tensor:
    moves = zip(centres(flow[:, 0]), flow.unbind(1), image.shape[:1:-1], strict=True)
    places = torch.stack([at + move * (2 / size) for at, move, size in moves], -1)
    return grid_sample(image, places, padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class Layer:
    ours: Callable[..., torch.Tensor]
    theirs: Callable[..., torch.Tensor]
    inputs: Sequence[torch.Tensor]


def layers(batch: int, side: int, device: str) -> dict[str, Layer]:
    def tensor(*shape: int) -> torch.Tensor:
        return torch.rand(batch, *shape, device=device).requires_grad_()

    image = tensor(3, side, side)
    flow = (8 * tensor(2, side, side) - 4).detach().requires_grad_()
    grid = [tensor(12, 8, 16, 16), tensor(side, side), image]
    return {
        "bilateral grid": Layer(slice_grid, slice_grid_in_torch, grid),
        "bilateral grid, whole cells": Layer(
            partial(slice_grid, cell=side // 16), slice_grid_in_torch, grid
        ),
        "warp": Layer(warp, warp_in_torch, [image, flow]),
        "warp, flow only": Layer(warp, warp_in_torch, [image.detach(), flow]),
    }


def step(
    layer: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor], adjoint: torch.Tensor
) -> list[torch.Tensor]:
    """The result, and then its gradients."""
    result = layer(*inputs)
    gradients = torch.autograd.grad(result, [it for it in inputs if it.requires_grad], adjoint)
    if result.is_cuda:
        torch.cuda.synchronize()
    return [result.detach(), *gradients]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    torch.manual_seed(0)
    print("| Layer | PyTorch, ms | Manylane, ms | Speed-up |\n|---|---|---|---|")
    for name, layer in layers(options.batch, options.side, options.device).items():
        if options.only and name not in options.only:
            continue
        adjoint = torch.rand(options.batch, 3, options.side, options.side, device=options.device)
        results, best = [], []
        for function in (layer.theirs, layer.ours):
            results.append(step(function, layer.inputs, adjoint))
            times = []
            for _ in range(options.repeat):
                began = time.perf_counter()
                step(function, layer.inputs, adjoint)
                times.append(1000 * (time.perf_counter() - began))
            best.append(min(times))
        for theirs, ours in zip(*results, strict=True):
            # A position that rounds into another cell has another slope, so a few may differ.
            if (ours - theirs).abs().mean() > 1e-3 * theirs.abs().mean():
                raise SystemExit(f"{name}: the results differ")
        print(f"| {name} | {best[0]:.2f} | {best[1]:.2f} | {best[0] / best[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
