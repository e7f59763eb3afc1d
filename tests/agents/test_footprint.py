"""Sizes that cannot fit in memory together are refused, with the keys to change."""

import re

import psutil
import pytest

from argmax.agents.learning import footprint
from argmax.engine.cpu.memory import cgroup_limits, free_memory
from argmax.engine.engine import CompiledFunction
from argmax.errors import NoRoomError
from tests.toys import fed, small_agent


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"name": "r2d2", "batch_size": 2048, "sequence_length": 500}, "agent.sequence_length (500)"),
        ({"name": "qr_dqn", "batch_size": 1024, "network": {"atoms": 1000}}, "network.atoms (1000)"),
        ({"name": "bootstrapped", "batch_size": 4096, "network": {"members": 300}}, "network.members (300)"),
        ({"name": "pqn", "rollout": {"size": 2**23, "minibatches": 1}}, "raise agent.rollout.minibatches"),
        ({"batch_size": 4096, "network": {"hidden": [50_000]}}, "network.hidden ([50000])"),
    ],
)
def test_an_update_that_cannot_fit_is_refused_when_the_agent_is_made(settings, key, monkeypatch):
    monkeypatch.setattr(footprint, "free_memory", lambda: 10**9)
    with pytest.raises(NoRoomError, match=re.escape(key)):
        small_agent(**settings)


def test_an_allocation_that_fails_all_the_same_names_the_keys(monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(CompiledFunction, "repeat", fail)
    with pytest.raises(NoRoomError, match=r"agent.batch_size \(8\)"):
        fed(small_agent())


def test_a_jobs_limit_is_found_above_the_processs_own_group(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("900\n")
    (tmp_path / "job/memory.stat").write_text("anon 200\nfile 650\n")
    (tmp_path / "self").write_text("0::/job/step\n")
    assert list(cgroup_limits(tmp_path, tmp_path / "self")) == [(900, 200)]


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system enforces no such limit")
def test_the_limit_on_the_address_space_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: (limit if kind == psutil.RLIMIT_AS else -1, -1))
    assert free_memory() == pytest.approx(10**8, rel=0.2)
