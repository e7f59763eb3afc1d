"""Cuts a kernel launch of one task in two, for a plan whose launches are each too small to share among threads.

Each result is computed by the same steps in a half as in the whole, so no bit of it changes.
"""

from dataclasses import replace

from argmax.engine.cpu.jit import KernelSpec
from argmax.engine.cpu.kernels.elementwise import MapKernel
from argmax.engine.cpu.kernels.product import Axis, ProductKernel
from argmax.engine.cpu.kernels.sparse import SkipZerosKernel
from argmax.engine.cpu.kernels.transpose import SIDE, TransposeKernel
from argmax.engine.cpu.launches import CpuLaunch
from argmax.engine.plan.views import View

SHORTEST_CUT = 32  # rows: fewer would not repay a product's copy of its right factor in each half


def can_halve(launch: CpuLaunch) -> bool:
    """Whether a launch is of one task, and has an axis that is long enough to cut."""
    axis = _axis_to_cut(launch)
    return axis is not None and launch.views[0].shape[axis] >= SHORTEST_CUT


def halves(launch: CpuLaunch) -> tuple[CpuLaunch, CpuLaunch]:
    """Two independent launches that together do what `launch` does. It must be one that `can_halve` accepts.

    The cut is across the axis that a batch's samples usually lie along: a map's outermost, a product's rows, and the
    rows of a transposition's source.
    """
    axis = _axis_to_cut(launch)
    assert axis is not None
    length = launch.views[0].shape[axis]
    middle = length // (2 * SIDE) * SIDE if isinstance(launch.kernel, TransposeKernel) else length // 2
    return _part(launch, axis, 0, middle), _part(launch, axis, middle, length - middle)


def _axis_to_cut(launch: CpuLaunch) -> int | None:
    """The axis of the operands along which the launch's results are independent of each other, if it has one."""
    shape = launch.views[0].shape
    if launch.tasks != 1 or any(view.shape != shape for view in launch.views):
        return None
    match launch.kernel:
        case MapKernel():
            return 1
        case TransposeKernel():
            return 2
        case (
            ProductKernel(outer=(), rows=(rows,), accumulate=False)
            | SkipZerosKernel(outer=(), rows=(rows,), accumulate=False)
        ):
            axes = [Axis(size, tuple(view.strides[axis] for view in launch.views)) for axis, size in enumerate(shape)]
            return axes.index(rows) if rows in axes else None
    return None


def _part(launch: CpuLaunch, axis: int, start: int, length: int) -> CpuLaunch:
    """The launch that does only `length` positions along `axis`, from `start` on."""
    whole = launch.views[0].shape
    shape = (*whole[:axis], length, *whole[axis + 1 :])

    def cut(view: View) -> View:
        return View(view.buffer, shape, view.strides, view.offset + start * view.strides[axis])

    kernel: KernelSpec
    match launch.kernel:
        case MapKernel():
            kernel = replace(launch.kernel, shape=shape)
        case TransposeKernel():
            kernel = replace(launch.kernel, columns=length)
        case ProductKernel(rows=(rows,)) | SkipZerosKernel(rows=(rows,)):
            kernel = replace(launch.kernel, rows=(Axis(length, rows.strides),))
    views = tuple(map(cut, launch.views))
    return CpuLaunch(kernel, views, tuple(map(cut, launch.written)), launch.work * length // whole[axis], launch.gate)
