"""Makes a command's slow imports a little faster."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused_for_imports() -> Iterator[None]:
    """A block for slow imports, in which the garbage collector is off.

    Modules stay for good, so their objects are then frozen, and later collections skip them too. It does nothing if
    Chainer is imported already.
    """
    if "chainer" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
