"""Turns a convolution's three directions into commands.

Unless cuDNN is chosen, our own kernel runs forward, and im2col with cuBLAS backward.
"""

import math
from collections.abc import Iterator
from pathlib import Path

from argmax.engine.cuda.kernels import CudaKernel, CudaLaunch, blocks_for
from argmax.engine.cuda.planning.commands import GpuCommand, gemm_command, kernel_command
from argmax.engine.cuda.planning.cudnn_commands import AnyConvolution, ChooseAlgorithm, cudnn_commands, problem_of
from argmax.engine.cuda.planning.maps import map_commands
from argmax.engine.cuda.planning.products import part_count, partial_products
from argmax.engine.plan.operations import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient, Map
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, View

SOURCE = Path(__file__).with_name("convolution.cu")
TILE = 32  # the side of the piece of the result that a block computes; it must equal TILE in convolution.cu
LARGEST_WORKSPACE = 2**25  # floats of im2col at a time, unless one sample has more: 128 MiB, which still fills a card
LARGEST_EARLY_COPY = 2**22  # floats of im2col that may be made during the forward pass, and wait for their gradient


def convolution_commands(op: AnyConvolution, choose: ChooseAlgorithm | None = None) -> Iterator[GpuCommand]:
    """The commands that carry out one direction of a convolution, in order. Each workspace is a new buffer."""
    if choose and (problem := problem_of(op)) and (algorithm := choose(problem)):
        yield from cudnn_commands(op, problem, algorithm)
        return
    match op:
        case Convolution():
            yield kernel_command(op, _convolve(op))
        case ConvolutionWeightGradient():
            yield from _weight_gradient(op)
        case ConvolutionInputGradient():
            yield from _input_gradient(op)


def _weight_gradient(op: ConvolutionWeightGradient) -> Iterator[GpuCommand]:
    """Copy the windows out as a matrix and multiply that by the gradient, for some samples at a time."""
    filters = _filter_matrix(op.out)
    windows = op.windows.transpose(0, 2, 3, 4, 5, 1)
    pieces = _pieces(windows.shape[0], windows[0].size)
    workspace = View.new(windows[pieces[0]].shape)
    gradients = [_position_matrix(op.gradient[piece]) for piece in pieces]
    counts = [part_count(gradient.shape[0], filters, op) for gradient in gradients]
    partial = View.new((sum(counts), *filters.shape)) if sum(counts) > 1 else filters[None]
    waits_for = [op.gradient] if workspace.size > LARGEST_EARLY_COPY else []
    done = 0
    for piece, gradient, count in zip(pieces, gradients, counts, strict=True):
        copied = workspace[: piece.stop - piece.start]
        for copy in map_commands(Map.of((copied, windows[piece]))):
            yield copy._replace(reads=[*copy.reads, *waits_for])
        yield partial_products(copied.reshape(-1, filters.shape[0]), gradient, partial[done : done + count], op)
        done += count
    if done > 1:
        yield from map_commands(Map.of((filters, partial)))


def _input_gradient(op: ConvolutionInputGradient) -> Iterator[GpuCommand]:
    """Compute each window's gradient and add those up into the image's, for some samples at a time."""
    filters = _filter_matrix(op.weights)
    samples, _, rows, columns = op.gradient.shape
    pieces = _pieces(samples, rows * columns * filters.shape[0])
    workspace = View.new((pieces[0].stop * rows * columns, filters.shape[0]))
    for piece in pieces:
        gradient = _position_matrix(op.gradient[piece])
        windows = workspace[: gradient.shape[0]]
        images = op.out[piece]
        yield gemm_command(gradient, filters.transpose(), windows, op)
        yield GpuCommand(CudaLaunch([_col2im(op, windows, images)]), [windows], [images])


def _pieces(samples: int, floats_each: int) -> list[slice]:
    """Cut a batch into as few pieces as fit in a workspace. All but the last are of one size."""
    count = math.ceil(samples / max(LARGEST_WORKSPACE // floats_each, 1))
    size = math.ceil(samples / count)
    return [slice(start, min(start + size, samples)) for start in range(0, samples, size)]


def _filter_matrix(filters: View) -> View:
    """A convolution's filters as a matrix: a row for each (y, x, input channel), a column for each output channel."""
    return filters.transpose(*FILTER_ORDER).reshape(-1, filters.shape[0])


def _position_matrix(result: View) -> View:
    """A convolution's result as a matrix: a row for each (sample, y, x), and a column for each output channel."""
    return result.transpose(*CHANNELS_LAST).reshape(-1, result.shape[1])


def _size_constants(result: View, filters: View) -> dict[str, int]:
    names = ("OUTPUTS", "INPUTS", "HEIGHT", "WIDTH", "ROWS", "COLUMNS")
    return dict(zip(names, (*filters.shape, *result.shape[2:]), strict=True))


def _convolve(op: Convolution) -> CudaKernel:
    positions, outputs = _position_matrix(op.out).shape
    axes = ("SAMPLE", "INPUT", "ROW", "COLUMN", "Y", "X")
    strides = {f"{axis}_STRIDE": stride for axis, stride in zip(axes, op.windows.strides, strict=True)}
    constants = {
        **_size_constants(op.out, op.weights),
        **strides,
        "POSITIONS": positions,
        "BIAS": bool(op.bias),
        "RELU": op.relu,
    }
    views = [op.windows, op.weights, op.bias or op.weights, op.out]
    blocks = math.ceil(positions / TILE) * math.ceil(outputs / TILE)
    return CudaKernel(SOURCE, "convolve", constants, views, blocks, needs_whole_block=True)


def _col2im(op: ConvolutionInputGradient, windows: View, images: View) -> CudaKernel:
    """The kernel that adds up the gradients of a convolution's overlapping windows into the image's gradient.

    `windows` holds the gradient of each window, and the kernel writes `images`, which are some samples of `op.out`.
    """
    names = ("IMAGE_HEIGHT", "IMAGE_WIDTH", "Y_STEP", "X_STEP", "Y_DILATION", "X_DILATION", "ELEMENTS")
    geometry = dict(zip(names, (*images.shape[2:], *op.stride, *op.dilation, images.size), strict=True))
    constants = {**_size_constants(op.gradient, op.weights), **geometry}
    return CudaKernel(SOURCE, "col2im", constants, [windows, images], blocks_for(images.size))
