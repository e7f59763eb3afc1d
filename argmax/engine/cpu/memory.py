"""How much of the host's memory this process may use, given the machine, its control groups and its `ulimit`s."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# For cgroup v2 and then v1: the controller's name, which is also its folder; the file of the limit; and the entry of
# memory.stat that counts what is in use and cannot be dropped as the page cache can.
_CONTROLLERS = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))


def free_memory() -> int:
    """How many more bytes this process can allocate and fill."""
    rooms = [limit - used for limit, used in (*cgroup_limits(), *_process_limits())]
    return max(int(min([psutil.virtual_memory().available, *rooms])), 0)


def memory_limit() -> int:
    """The most bytes that this process could have, even if nothing else were using any."""
    return int(min([psutil.virtual_memory().total, *(limit for limit, _ in (*cgroup_limits(), *_process_limits()))]))


def cgroup_limits(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Iterator[tuple[int, int]]:
    """The limit and the bytes in use of each control group that holds this process.

    A container's limit is at the root. That of a Slurm job or a systemd unit is on the way down to the process's group.
    """
    groups: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError):
        groups = dict(line.split(":", 2)[1:] for line in membership.read_text().splitlines())
    for controller, limit_file, entry in _CONTROLLERS:
        group = PurePosixPath(groups.get(controller, "/").lstrip("/"))
        for folder in (root / controller / part for part in (group, *group.parents)):
            used = 0
            with contextlib.suppress(OSError, ValueError, KeyError):
                used = int(dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))[entry])
            with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
                yield int((folder / limit_file).read_text()), used


def _process_limits() -> Iterator[tuple[float, int]]:
    """The limit and the bytes in use for `ulimit -v` and `ulimit -d`, on the systems that enforce them."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        used = process.memory_info()
        for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(resource)[0]
            yield math.inf if limit == psutil.RLIM_INFINITY else limit, taken
