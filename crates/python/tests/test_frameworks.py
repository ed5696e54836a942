"""PyTorch and JAX. Each test is skipped if its library is not installed."""

import runpy
from pathlib import Path

import manylane as hl
import numpy as np
import pytest
from manylane import operators

x, y, c, n = hl.vars("x y c n")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@hl.function
def affine(image, gain, bias):
    return hl.lambda_func(x, y, hl.sin(image[x, y]) * gain[()] + bias)


def test_tensors_are_used_where_they_are(torch):
    image, out = hl.ImageParam(hl.Float(32), 2), hl.Func()
    out[x, y] = image[x, y] * 2
    source, whole = torch.rand(6, 4), torch.zeros(4, 12)
    out.compile_to_callable([image])(source.T, whole[:, ::2])
    assert torch.equal(whole[:, ::2], 2 * source.T) and not whole[:, 1::2].any()
    blurred = operators.box_blur(source)
    assert torch.equal(blurred, torch.from_numpy(operators.box_blur(source.numpy())))
    buffer = hl.Buffer(hl.Int(16), [3])
    torch.from_dlpack(buffer)[1] = 7
    hl.Buffer(whole)[0, 0] = 9
    assert buffer[1] == 7 and whole[0, 0] == 9


def test_gradients_to_the_second_order(torch):
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4), ())]
    assert torch.autograd.gradcheck(affine, [*inputs, 0.5])
    assert torch.autograd.gradgradcheck(affine, [*inputs, 0.5])
    result = affine(inputs[0][:0], inputs[1], 0.5)
    assert torch.autograd.grad(result.sum(), inputs[1])[0] == 0
    changing = inputs[0] * 1
    result = affine(changing, inputs[1], 0.5)
    changing += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


def test_several_results_and_a_schedule(torch):
    @hl.function
    def parts(image, unused):
        r, squares = hl.RDom([(0, image.width())]), hl.Func()
        squares[x, y] = image[x, y] * image[x, y]
        best = hl.Func()
        best[y] = hl.argmax(squares[r.x, y])
        squares.compute_root().vectorize(x, 4)
        image.in_(squares).compute_at(squares, y)
        return squares, (best, [image.height()])

    image, unused = torch.randn(5, 9, requires_grad=True), torch.ones(2, requires_grad=True)
    squares, place, value = parts(image, unused)
    expected = (image * image).max(1)
    assert torch.equal(place.long(), expected.indices) and not place.requires_grad
    found = torch.autograd.grad(squares.mean() + value.sum(), [image, unused])
    wanted = torch.autograd.grad((image * image).mean() + expected.values.sum(), image)
    torch.testing.assert_close(found, (*wanted, torch.zeros(2)))


def assert_alike(torch, ours, theirs, inputs):
    results = [it(*inputs) for it in (ours, theirs)]
    adjoint, wanted = torch.randn_like(results[1]), [it for it in inputs if it.requires_grad]
    found, expected = ([it, *torch.autograd.grad(it, wanted, adjoint)] for it in results)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_a_convolution_and_a_pool_with_ties(torch):
    @hl.function
    def ours(image, weights):
        r, s, sums = hl.RDom([(0, 3), (0, 3), (0, 4)]), hl.RDom([(0, 2)] * 2), hl.Func()
        padded = hl.BoundaryConditions.constant_exterior(image, 0)
        sums[x, y, c, n] += padded[x + r.x - 1, y + r.y - 1, r.z, n] * weights[r.x, r.y, r.z, c]
        pooled = hl.maximum(hl.clamp(sums[2 * x + s.x, 2 * y + s.y, c, n], -3, 3))
        sizes = [image.width() // 2, image.height() // 2, weights.dim(3).extent(), 2]
        return hl.lambda_func(x, y, c, n, pooled), sizes

    def theirs(image, weights):
        sums = torch.nn.functional.conv2d(image, weights, padding=1)
        return torch.nn.functional.max_pool2d(sums.clamp(-3, 3), 2)

    shapes = (2, 4, 9, 37), (5, 4, 3, 3)
    assert_alike(
        torch, ours, theirs, [torch.randint(-1, 2, it).float().requires_grad_() for it in shapes]
    )


def test_where_there_is_no_derivative(torch):
    @hl.function
    def ours(a, b):
        return hl.lambda_func(x, hl.max(a[x], b[x]) + abs(a[x]) + hl.pow(abs(a[x]), b[x] + 1))

    def theirs(a, b):
        return torch.maximum(a, b) + a.abs() + a.abs() ** (b + 1)

    inputs = [torch.tensor(it, requires_grad=True) for it in ([0.0, 1, 0, 2], [0.0, 1, 2, -1])]
    assert_alike(torch, ours, theirs, inputs)


def test_the_benchmarked_layers(torch):
    bench = runpy.run_path(Path(__file__).parents[3] / "bench/compare_layers.py")
    for layer in bench["layers"](2, 64, "cpu").values():
        assert_alike(torch, layer.ours, layer.theirs, layer.inputs)


def test_jax_arrays():
    jnp = pytest.importorskip("jax.numpy")
    image = jnp.arange(200 * 300, dtype="float32").reshape(200, 300)
    result = affine(image, jnp.float32(2), 1.0)
    assert type(result) is type(image)
    np.testing.assert_allclose(result, jnp.sin(image) * 2 + 1, atol=1e-5)
    assert (operators.transpose(image) == image.T).all()
    buffer = hl.Buffer(hl.Float(32), [300, 200])
    assert jnp.from_dlpack(buffer).unsafe_buffer_pointer() == np.asarray(buffer).ctypes.data
    with pytest.raises(hl.HalideError, match="read-only"):
        operators.sobel(image, out=image + 1)
