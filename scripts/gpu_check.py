"""Check and time Argmax on a real GPU, in under 8 minutes: python scripts/gpu_check.py [--out gpu_report.json]

Run it in a checkout, after `pip install -e '.[dev,cuda13]'`. Each stage has its own process and time limit, so one that
fails does not stop the others. With PyTorch installed, the same update is timed there too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
Result = dict[str, Any]


def card() -> Result:
    from argmax.engine.cpu.processor import available_cores
    from argmax.engine.selection import choose_device
    from argmax.training.diagnosis import versions

    device: Any = choose_device("gpu")
    return {"card": device.describe(), "cores": available_cores(), "cupy": device.xp.__version__, **versions()}


def tests() -> Result:
    from argmax.engine.cpu.processor import available_cores
    from argmax.engine.selection import choose_device

    choose_device("gpu")  # with no card the tests would pass on the mock, which is not what this report is about
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", "-n", str(min(available_cores(), 8))]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr[-500:] + result.stdout[-3000:])  # the summary last, where it is shown
    return {"summary": result.stdout.splitlines()[-1]}


def cartpole() -> Result:
    import argmax

    with tempfile.TemporaryDirectory() as folder:
        summary = argmax.train("cartpole.yaml", {"device": "gpu", "engine": "compiled"}, folder, progress=False).summary
        score = argmax.evaluate(Path(folder, "best.npz"), 100).mean_return
    if score < 475:
        raise RuntimeError(f"the best policy averages {score}, short of 475")
    return {"mean_return": score, "steps_per_second": summary["steps_per_second"]}


def updates() -> Result:
    """Updates a second: Double DQN on the Nature CNN, at batch 32."""
    from argmax.training.diagnosis import agent_with_random_steps, updates_per_second

    variants: dict[str, Result] = {
        "graph": {},
        "graph_tf32": {"tf32": True},
        "graph_prioritized": {"replay": {"prioritized": True}},
        "graph_host_replay": {"replay": {"device": "cpu"}},
        "eager_chainer": {"engine": "eager"},
    }
    return {
        name: updates_per_second(
            agent_with_random_steps((4, 84, 84), **{"device": "gpu", "engine": "compiled", **settings})
        )
        for name, settings in variants.items()
    }


def pytorch() -> Result:
    """The same, with PyTorch's own defaults for TF32. It is given its batch, and samples nothing."""
    try:
        import torch
    except ImportError:
        return {"skipped": "PyTorch is not installed"}
    from benchmarks.pytorch import make_update

    def rate(call: Callable[[], None], count: int) -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return count / (time.perf_counter() - started)

    torch.backends.cudnn.benchmark = True
    update, graph = make_update("double_dqn", "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):  # recording needs a warm-up away from the default stream
        rate(update, 20)
        eager = rate(update, 500)
    with torch.cuda.graph(graph):
        update()
    return {"eager": eager, "graph": rate(graph.replay, 2000), "version": torch.__version__}


def pong() -> Result:
    """Steps a second: DQN, with an update every 4 steps."""
    from benchmarks.ours import atari

    return {f"{envs}_environments": atari("Pong", envs, "gpu", steps=32_000) for envs in (16, 32)}


STAGES: dict[Callable[[], Result], int] = {card: 15, tests: 200, cartpole: 70, updates: 60, pytorch: 45, pong: 80}
"""With their limits in seconds."""


def run_stage(name: str, seconds: int) -> Result:
    import psutil

    started, command = time.monotonic(), [sys.executable, __file__, "--stage", name]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
            failed = process.returncode != 0
            result = (
                {"ok": False, "error": errors[-4000:]}
                if failed
                else {"ok": True, **json.loads(output.splitlines()[-1])}
            )
        except subprocess.TimeoutExpired:
            for member in [*process.children(recursive=True), process]:
                member.kill()
            result = {"ok": False, "error": f"it took more than {seconds} s"}
    return {**result, "seconds": round(time.monotonic() - started, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu_report.json"))
    parser.add_argument(
        "--stage", choices=[stage.__name__ for stage in STAGES], help="run only this, and print its result"
    )
    arguments = parser.parse_args()
    if arguments.stage:
        print(json.dumps(next(stage for stage in STAGES if stage.__name__ == arguments.stage)()))
        return
    report = {}
    for stage, seconds in STAGES.items():
        report[stage.__name__] = result = run_stage(stage.__name__, seconds)
        print(stage.__name__, result if result["ok"] else f"failed: {result['error'].strip()[-300:]}", file=sys.stderr)
        arguments.out.write_text(json.dumps(report, indent=2) + "\n")
    sys.exit(0 if all(result["ok"] for result in report.values()) else 1)


if __name__ == "__main__":
    main()
