"""Unseen pipelines from signal processing, simulation and neural networks."""

import math
from typing import Any

import numpy as np

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, lanes, normal, total


def block_width(hl: Any) -> int:
    """Columns of a product's block of sums, such that four rows of them stay in registers."""
    return 64 if lanes(hl) == 16 else 16


def in_registers(hl: Any, sums: Any, column: Any, row: Any, *steps: Any) -> None:
    sums.vectorize(column, lanes(hl)).unroll(column).unroll(row)
    update = sums.update().reorder(column, row, *steps)
    update.vectorize(column, lanes(hl)).unroll(column).unroll(row)


def spectra(hl: Any, width: int, height: int) -> Program:
    """The power spectra of many channels: a window, then a radix-4 FFT of 256 points."""
    channel, n, frame, q, lane = variables(hl, "channel n frame q lane")
    turn, windowed, out = functions(hl, "turn windowed out")
    signal = hl.ImageParam(hl.Float(32), 3, "signal")
    stages: list[Any] = []
    turn[n] = (hl.cos(n * (math.pi / 128)), -hl.sin(n * (math.pi / 128)))
    windowed[channel, n, frame] = signal[channel, n, frame] * (1 - turn[n][0]) / 32

    def previous(at: Any, span: int) -> tuple[Any, Any]:
        if not stages:
            return windowed[channel, at, frame], hl.f32(0)
        done = span // 4
        value = stages[-1][channel, at / done % 4, at / span * done + at % done, frame]
        return value[0], value[1]

    for span in (1, 4, 16, 64):
        inputs = [previous(n, span)]
        for leg in (1, 2, 3):
            (re, im), w = previous(n + 64 * leg, span), turn[n % span * (leg * 64 // span)]
            inputs.append((re * w[0] - im * w[1], re * w[1] + im * w[0]) if stages else (re, im))
        (ar, ai), (br, bi), (cr, ci), (dr, di) = inputs
        sums, gaps = (ar + cr, ai + ci, br + dr, bi + di), (ar - cr, ai - ci, br - dr, bi - di)
        real = [sums[0] + sums[2], gaps[0] + gaps[3], sums[0] - sums[2], gaps[0] - gaps[3]]
        imaginary = [sums[1] + sums[3], gaps[1] - gaps[2], sums[1] - sums[3], gaps[1] + gaps[2]]
        stage = hl.Func(f"span{span}")
        stage[channel, q, n, frame] = (hl.mux(q, real), hl.mux(q, imaginary))
        stages.append(stage)
    re, im = previous(n, 256)
    out[channel, n, frame] = re * re + im * im

    def schedule() -> None:
        turn.compute_root()
        out.split(channel, channel, lane, lanes(hl)).reorder(lane, n, channel, frame)
        out.vectorize(lane).parallel(frame)
        for stage in stages:
            stage.compute_at(out, channel).bound(q, 0, 4).vectorize(channel).unroll(q)

    shape = (max(2, width * height // 12288), 256, 80)
    return signal, normal(*shape), out, np.empty(shape, np.float32), schedule


def attention(hl: Any, width: int, height: int) -> Program:
    """Causal attention, with eight heads of 64 features."""
    d, i, j, head, ii, di, ji, io = variables(hl, "d i j head ii di ji io")
    keys, dots, scores, peak, weights = functions(hl, "keys dots scores peak weights")
    norm, mixed, out = functions(hl, "norm mixed out")
    qkv, length = hl.ImageParam(hl.Float(32), 4, "qkv"), max(64, width // 256 * 64)
    feature, token = hl.RDom([(0, 64)]).x, hl.RDom([(0, length)]).x
    keys[j, d, head] = qkv[d, j, head, 1]
    dots[j, i, head] = 0.0
    dots[j, i, head] += qkv[feature, i, head, 0] * keys[j, feature, head]
    scores[j, i, head] = hl.select(j <= i, dots[j, i, head] / 8, -30.0)
    peak[i, head] = -30.0
    peak[i, head] = hl.max(peak[i, head], scores[token, i, head])
    weights[j, i, head] = hl.exp(scores[j, i, head] - peak[i, head])
    norm[i, head] = 0.0
    norm[i, head] += weights[token, i, head]
    mixed[d, i, head] = 0.0
    mixed[d, i, head] += weights[token, i, head] * qkv[d, token, head, 2]
    out[d, i, head] = mixed[d, i, head] / norm[i, head]

    def schedule() -> None:
        vector, block = lanes(hl), block_width(hl)
        out.bound(d, 0, 64).split(i, io, ii, 4).split(d, d, di, block).reorder(di, ii, d, io, head)
        out.vectorize(di, vector).unroll(di).unroll(ii).parallel(head)
        in_registers(hl, mixed.compute_at(out, d), d, i, token)
        keys.compute_at(out, head).vectorize(j, vector)
        scores.compute_at(out, io).split(j, j, ji, block).reorder(ji, i, j)
        scores.vectorize(ji, vector).unroll(ji).unroll(i)
        in_registers(hl, dots.compute_at(scores, j), j, i, feature)
        weights.compute_at(out, io).vectorize(j, vector)
        for reduction in (peak, norm):
            reduction.compute_at(out, io).update().atomic().vectorize(token, 64)

    return qkv, normal(3, 8, length, 64), out, np.empty((8, length, 64), np.float32), schedule


def feed_forward(hl: Any, width: int, height: int) -> Program:
    """A transformer's layer norm, two dense layers with GELU between, and the residual."""
    c, n, ci, ni, rows = variables(hl, "c n ci ni rows")
    mean, spread, normed, up, hidden = functions(hl, "mean spread normed up hidden")
    first, second, down, out = functions(hl, "first second down out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    first[c, n] = hl.Buffer(normal(256, 1024, spread=0.04))[c, n]
    second[c, n] = hl.Buffer(normal(1024, 256, spread=0.04))[c, n]
    narrow, wide = hl.RDom([(0, 256)]).x, hl.RDom([(0, 1024)]).x
    mean[n] = 0.0
    mean[n] += source[narrow, n] / 256
    spread[n] = 0.0
    spread[n] += (source[narrow, n] - mean[n]) * (source[narrow, n] - mean[n]) / 256
    normed[c, n] = (source[c, n] - mean[n]) / hl.sqrt(spread[n] + 1e-5)
    up[c, n] = 0.0
    up[c, n] += normed[narrow, n] * first[c, narrow]
    hidden[c, n] = up[c, n] / (1 + hl.exp(-1.702 * up[c, n]))
    down[c, n] = 0.0
    down[c, n] += hidden[wide, n] * second[c, wide]
    out[c, n] = source[c, n] + down[c, n]

    def schedule() -> None:
        vector, block = lanes(hl), block_width(hl)
        out.bound(c, 0, 256).split(n, rows, n, 64).parallel(rows)
        hidden.compute_at(out, rows)
        for stage, sums, step in ((hidden, up, narrow), (out, down, wide)):
            stage.tile(c, n, ci, ni, block, 4).reorder(ci, ni, n, c)
            stage.vectorize(ci, vector).unroll(ci).unroll(ni)
            in_registers(hl, sums.compute_at(stage, n), c, n, step)
        # A panel of weights is packed, as its rows would share a few sets of the cache.
        for weights, user in ((first, hidden), (second, out)):
            weights.compute_at(user, c).vectorize(c, vector).unroll(c)
        normed.compute_at(out, rows).vectorize(c, vector)
        for reduction in (mean, spread):
            reduction.compute_at(normed, n).update().atomic().vectorize(narrow, 64)

    shape = (max(64, height // 128 * 64), 256)
    return source, normal(*shape), out, np.empty(shape, np.float32), schedule


def convolve_and_pool(hl: Any, width: int, height: int) -> Program:
    """A 3x3 layer from 32 channels to 64, a ReLU and 2x2 max pooling, with channels innermost."""
    c, x, y, ci = variables(hl, "c x y ci")
    padded, sums, out = functions(hl, "padded sums out")
    source, columns, rows = hl.ImageParam(hl.Float(32), 3, "source"), width // 24, height // 16
    weights, bias = hl.Buffer(normal(3, 3, 32, 64, spread=0.06)), hl.Buffer(normal(64))
    inside = [(0, 32), (0, 2 * columns), (0, 2 * rows)]
    padded[c, x, y] = hl.BoundaryConditions.constant_exterior(source, 0.0, inside)[c, x, y]
    r = hl.RDom([(0, 32), (0, 3), (0, 3)])
    sums[c, x, y] = bias[c]
    sums[c, x, y] += weights[c, r.x, r.y, r.z] * padded[r.x, x + r.y - 1, y + r.z - 1]
    out[c, x, y] = hl.max(0.0, *(sums[c, 2 * x + i, 2 * y + j] for i in (0, 1) for j in (0, 1)))

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(c, 0, 64).split(c, c, ci, block_width(hl)).reorder(ci, x, c, y)
        out.vectorize(ci, vector).unroll(ci).parallel(y)
        padded.compute_at(out, y).vectorize(c, vector)
        sums.compute_at(out, x).vectorize(c, vector).unroll(c).unroll(x).unroll(y)
        update = sums.update().reorder(c, x, y, r.x, r.y, r.z).unroll(r.x, 2)
        update.vectorize(c, vector).unroll(c).unroll(x).unroll(y)

    result = np.empty((rows, columns, 64), np.float32)
    return source, normal(2 * rows, 2 * columns, 32), out, result, schedule


def heat_3d(hl: Any, width: int, height: int) -> Program:
    """Four explicit steps, in a block that has a margin of four cells."""
    x, y, z, yo, zo = variables(hl, "x y z yo zo")
    source = hl.ImageParam(hl.Float(32), 3, "source")
    steps = [source]
    for index in range(4):
        t, step = steps[-1], hl.Func(f"step{index}")
        faces = total(
            t[x + 1 + d, y + 1, z + 1] + t[x + 1, y + 1 + d, z + 1] + t[x + 1, y + 1, z + 1 + d]
            for d in (-1, 1)
        )
        step[x, y, z] = 0.25 * t[x + 1, y + 1, z + 1] + 0.125 * faces
        steps.append(step)
    out = steps[-1]

    def schedule() -> None:
        out.split(y, yo, y, 45).split(z, zo, z, 64).reorder(x, y, z, yo, zo)
        out.vectorize(x, lanes(hl)).parallel(yo).parallel(zo)
        for step in steps[1:-1]:
            step.store_at(out, yo).compute_at(out, z).vectorize(x, lanes(hl))

    shape = (128, max(45, height // 6), width // 8)
    return source, normal(*(n + 8 for n in shape)), out, np.empty(shape, np.float32), schedule


PIPELINES = [spectra, attention, feed_forward, convolve_and_pool, heat_3d]
