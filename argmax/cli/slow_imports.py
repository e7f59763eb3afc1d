"""Makes a command's slow imports a little faster."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused_for_imports() -> Iterator[None]:
    """Modules stay for good, so the garbage collector need not look through them, now or later."""
    if "chainer" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
