"""The rows of `python -m benchmarks`: what is measured, and who takes part."""

from typing import NamedTuple

WHOLE_PROCESS = "s"  # the unit of rows that are timed from outside
STORED_STEPS = 8000  # of nearly random play, in a replay whose size is measured
DQN_STEPS = 80_000
PQN_STEPS = 102_400  # a whole number of rollouts, which Rejax needs
WIDE_PQN_STEPS = 204_800
CHEAP_STEPS = 40_960
WARM_UP_STEPS = 2000
ATARI_YAML_STEPS = 7200  # it learns from step 5,000 on
SEPARATE_CARTPOLES = "benchmarks.cheap_tasks:cartpole"


class Contender(NamedTuple):
    """One line of a row's table: a call that is run in a new process, and what that call needs."""

    call: str  # Python that gives the figure, as `module.function(...)` of `benchmarks` or `benchmarks.peers`
    needs: str | None = None  # a top-level config key. From a checkout that lacks it, the contender is absent
    instructions: str | None = None  # holds Argmax's kernels back to this instruction set
    lacking: tuple[str, ...] = ()  # releases from which the contender is absent, for want of something other than a key
    on_one_core: bool = False

    @property
    def is_peer(self) -> bool:
        """Whether the call is into `benchmarks.peers`, and so measures another library than Argmax."""
        return self.call.startswith(("stable_baselines.", "pytorch.", "torch_", "rejax_"))

    @property
    def uses_bf16(self) -> bool:
        return "bf16" in self.call


class Row(NamedTuple):
    """One benchmark of `python -m benchmarks`: its contenders by their labels, and the unit of their figures."""

    unit: str
    contenders: dict[str, Contender]
    is_default: bool = True
    is_race: bool = True  # the contenders do like work, so each is set beside the first
    is_timed: bool = True  # if not, one run is enough
    warm_up: tuple[str, ...] = ()  # calls that fill the kernel cache first
    with_start_up: bool = False  # a second table has the seconds of the same processes, from their start to their exit


def _atari(game: str, in_full: bool = False) -> Row:
    contenders = {
        "Argmax": Contender(f"ours.atari('{game}', 8)"),
        "Stable-Baselines3": Contender(f"stable_baselines.atari('{game}', 8)"),
    }
    if in_full:
        contenders["Argmax, bf16"] = Contender(f"ours.atari('{game}', 8, precision='bf16')", needs="precision")
        contenders["Argmax, compressed replay"] = Contender(f"ours.atari('{game}', 8, compress=True)")
    return Row("steps/s", contenders)


def _update(arguments: str, twin: str, further: dict[str, Contender] | None = None) -> Row:
    """A row that times one update on dense frames. `arguments` go to `ours.update`, and `twin` to `pytorch.update`."""
    contenders = {
        "Argmax": Contender(f"ours.update({arguments})"),
        "Argmax, bf16": Contender(f"ours.update({arguments}, precision='bf16')", needs="precision"),
        "PyTorch, tuned": Contender(f"pytorch.update('{twin}')"),
        "PyTorch, tuned, autocast to bf16": Contender(f"pytorch.update('{twin}', bf16=True)"),
    }
    return Row("ms", contenders | (further or {}))


def _idea(config: str, steps: int) -> Row:
    call = f"ideas.training('{config}', {steps}"
    contenders = {config: Contender(f"{call})"), "With a user's target and loss": Contender(f"{call}, own=True)")}
    return Row("steps/s", contenders, is_default=False)


def _beside_rejax(agent: str, steps: int, envs: int | None = None) -> Row:
    """A row that sets Rejax beside Argmax, on CartPole in each of its forms. `agent` is "dqn" or "pqn"."""
    further = f", {envs}" if envs else ""

    def ours(env: str, steps: int = steps) -> str:
        return f"whole_runs.{agent}('{env}', {steps}{further})"

    contenders = {
        "Rejax": Contender(f"rejax_agents.{agent}({steps}{further})"),
        # XLA's threads cost it more than they give on so small a network.
        "Rejax, on one core": Contender(f"rejax_agents.{agent}({steps}{further})", on_one_core=True),
        "Argmax, separate Python environments": Contender(ours(SEPARATE_CARTPOLES)),
        "Argmax, by Gymnasium's id": Contender(ours("CartPole-v1")),
        "Argmax, EnvPool": Contender(ours("envpool:CartPole-v1"), lacking=("0.1.0", "0.2.0")),
    }
    return Row("steps/s", contenders, warm_up=(ours(SEPARATE_CARTPOLES, WARM_UP_STEPS),), with_start_up=True)


def _cheap_tasks() -> Row:
    contenders = {
        f"{agent.upper()}, {task}": Contender(f"whole_runs.{agent}('benchmarks.cheap_tasks:{task}', {CHEAP_STEPS})")
        for task in ("GridWorld", "Shop")
        for agent in ("dqn", "pqn")
    }
    return Row("steps/s", contenders, is_race=False)


def _scores() -> Row:
    """A row that shows that both sides of the rows beside Rejax learn. A random policy scores about 22."""
    runs = {
        "DQN": ("dqn", f"{DQN_STEPS}"),
        "PQN": ("pqn", f"{PQN_STEPS}"),
        "PQN with 64 environments": ("pqn", f"{WIDE_PQN_STEPS}, 64"),
    }
    contenders = {}
    for name, (agent, arguments) in runs.items():
        contenders[f"{name}, Rejax"] = Contender(f"rejax_agents.{agent}({arguments}, score=True)")
        contenders[f"{name}, Argmax"] = Contender(f"whole_runs.{agent}('CartPole-v1', {arguments}, score=True)")
    return Row("return", contenders, is_default=False, is_race=False, is_timed=False)


def _bytes(function: str) -> Row:
    games = {game: Contender(f"{function}('{game}', {STORED_STEPS})") for game in ("Pong", "Breakout", "Zaxxon")}
    return Row("bytes a step", games, is_race=False, is_timed=False)


ROWS = {
    "cartpole": Row(
        WHOLE_PROCESS,
        {
            "Argmax": Contender("ours.cartpole()"),
            "Stable-Baselines3": Contender("stable_baselines.cartpole()"),
            "SBX": Contender("stable_baselines.cartpole_in_jax()"),
        },
        warm_up=("ours.cartpole(1500)",),
    ),
    "cartpole-yaml": Row(
        "steps/s",
        {"Argmax": Contender("ideas.training('cartpole.yaml', 30_000)")},
        is_race=False,
        warm_up=("ideas.training('cartpole.yaml', 1500)",),
    ),
    "rejax-dqn": _beside_rejax("dqn", DQN_STEPS),
    "rejax-pqn": _beside_rejax("pqn", PQN_STEPS),
    "rejax-pqn-64": _beside_rejax("pqn", WIDE_PQN_STEPS, envs=64),
    "rejax-scores": _scores(),
    "cheap-tasks": _cheap_tasks(),
    "own-plugs": Row(
        "steps/s",
        {
            "Built in": Contender(f"whole_runs.cartpole_yaml({CHEAP_STEPS})"),
            "The same target and loss, as a user's": Contender(f"whole_runs.cartpole_yaml({CHEAP_STEPS}, own=True)"),
        },
    ),
    "atari-yaml": Row(
        "steps/s",
        {game: Contender(f"whole_runs.atari_yaml('{game}', {ATARI_YAML_STEPS})") for game in ("Pong", "Zaxxon")},
        is_race=False,
    ),
    "pong": _atari("Pong", in_full=True),
    "breakout": _atari("Breakout"),
    "space-invaders": _atari("SpaceInvaders"),
    "enduro": _atari("Enduro"),
    "zaxxon": _atari("Zaxxon", in_full=True),
    "update": _update(
        "'dqn'",
        "dqn",
        {
            "PyTorch, torch.compile": Contender("pytorch.update(compiled=True)"),
            "2.2 GFLOP of a large product": Contender("pytorch.large_product()"),
        },
    ),
    "impala": _update("'dqn', network={'torso': 'impala'}", "impala"),
    "iqn": _update("'iqn'", "iqn"),
    "rainbow": Row(
        "ms", {"Argmax": Contender("ours.update('rainbow')"), "PyTorch, tuned": Contender("pytorch.update('rainbow')")}
    ),
    "small": Row(
        "ms",
        {
            "Double DQN": Contender("ideas.small_update('double_dqn')"),
            "The same with a user's agent.loss": Contender("ideas.small_update('double_dqn', loss=ideas.own_td_loss)"),
            "C51": Contender("ideas.small_update('c51')"),
            "QR-DQN, 200 quantiles": Contender("ideas.small_update('qr_dqn', network={'atoms': 200})"),
            "IQN": Contender("ideas.small_update('iqn')"),
        },
    ),
    "pqn": Row(
        "steps/s",
        {
            "Argmax": Contender("ideas.training('pqn.yaml', 50_000)"),
            "PyTorch": Contender("torch_pqn.training(50_000)"),
        },
        is_default=False,
    ),
    "r2d2": Row(
        "ms",
        {
            "Argmax": Contender("ideas.recurrent_update()"),
            "PyTorch, tuned, 1 thread": Contender("torch_r2d2.update(1)"),
            "PyTorch, tuned, 2 threads": Contender("torch_r2d2.update(2)"),
        },
        is_default=False,
    ),
    "spr": Row(
        "ms",
        {
            "Argmax": Contender("ours.update('spr')"),
            "PyTorch, tuned": Contender("pytorch.update('spr')"),
            "Argmax, bf16": Contender("ours.update('spr', precision='bf16')", needs="precision"),
        },
        is_default=False,
    ),
    "start": Row(
        "seconds",
        {
            "--help": Contender("ours.command('--help')"),
            "cartpole.yaml": Contender("ours.first_step('cartpole.yaml')"),
            "cartpole.yaml, first use": Contender("ours.first_step('cartpole.yaml', cold=True)"),
            "atari.yaml": Contender("ours.first_step('atari.yaml')"),
            "atari.yaml, first use": Contender("ours.first_step('atari.yaml', cold=True)"),
        },
        is_race=False,
        warm_up=("ours.first_step('cartpole.yaml')", "ours.first_step('atari.yaml')"),
    ),
    "compression": _bytes("ours.compressed_step"),
    "compression-on-disk": _bytes("ideas.saved_step"),
    "update-costs": Row(
        "ms",
        {
            "Argmax": Contender("ours.update()"),
            "A user's own link": Contender("ours.update(own_link=True)"),
            "With priorities": Contender("ours.update(replay={'prioritized': True})"),
            "AVX2 only": Contender("ours.update()", instructions="avx2"),
        },
        is_default=False,
    ),
    "full-replay": Row(
        "ms",
        {f"{steps:,} steps": Contender(f"ours.full_replay_update({steps})") for steps in (100_000, 1_000_000)},
        is_default=False,
    ),
    "idea-cartpole": _idea("cartpole.yaml", 30_000),
    "idea-atari": _idea("atari.yaml", 5_000),
    "compile": Row(
        "seconds",
        {f"LSTM, {steps} steps": Contender(f"ideas.lstm_compilation({steps})") for steps in (10, 20, 40, 80)},
        is_default=False,
    ),
}
