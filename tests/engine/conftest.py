import pytest


@pytest.fixture
def launches(monkeypatch):
    """Gives the launches, of a kind of kernel, in all the plans that the CPU has loaded."""
    from argmax.engine.devices import Cpu  # after any mock GPU is in place

    programs = []
    load = Cpu.load
    monkeypatch.setattr(Cpu, "load", lambda *arguments: programs.append(load(*arguments)) or programs[-1])

    def of(kind):
        chains = [chain for program in programs for stage in getattr(program, "stages", ()) for chain in stage]
        return [launch for chain in chains for launch in chain if isinstance(launch.kernel, kind)]

    return of
