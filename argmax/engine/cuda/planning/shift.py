"""The GPU's kernel for shifted images."""

from pathlib import Path

from argmax.engine.cuda.kernels import CudaKernel, blocks_for
from argmax.engine.plan.operations import ShiftImages

SOURCE = Path(__file__).with_name("shift.cu")


def shift_kernel(op: ShiftImages) -> CudaKernel:
    """The kernel that moves a batch of images in one pass, with a thread for each element."""
    _, _, height, width, pixel = op.out.shape
    sizes = {"ELEMENTS": op.out.size, "SAMPLE": op.out[0].size, "HEIGHT": height, "WIDTH": width, "PIXEL": pixel}
    views = [op.out, op.source, op.top, op.left]
    return CudaKernel(SOURCE, "shift_images", sizes | {"MOST": op.most}, views, blocks_for(op.out.size))
