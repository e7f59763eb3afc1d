"""The configs that come with Argmax."""

from pathlib import Path

from argmax.errors import ArgmaxError, did_you_mean
from argmax.files import as_path

_PACKAGE = Path(__file__).parent.parent


def shipped_configs(pattern: str = "*.yaml") -> dict[str, Path]:
    """The path of each config that comes with Argmax and matches `pattern`, by its name.

    A wheel has the configs inside the package, and a checkout has them beside it.
    """
    folder = _PACKAGE / "_configs" if (_PACKAGE / "_configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.glob(pattern))}


def shipped_name(path: Path) -> str | None:
    """The name of the shipped config at `path`, such as `atari.yaml` or `papers/iqn.yaml`. None for a user's file."""
    shipped = shipped_configs() | shipped_configs("papers/*.yaml")
    names = (path.name, f"papers/{path.name}")
    return next((name for name in names if name in shipped and path.samefile(shipped[name])), None)


def find_config(name: str, folder: Path = Path(), unless: Path | None = None) -> Path:
    """Find a config by name: a file relative to `folder`, or else a shipped config or sweep.

    `unless` is a file to pass over, so that a file can extend the shipped config of its own name.
    """
    path = folder / as_path(name, "a config")
    shipped = shipped_configs("**/*.yaml")
    if path.exists() and not path.is_dir() and not (unless and name in shipped and path.samefile(unless)):
        return path
    for candidate in (name, f"{name}.yaml"):
        if candidate in shipped:
            return shipped[candidate]
    if path.is_dir():
        raise ArgmaxError(f"{path} is a folder, not a config. To go on with a run, use --resume.")
    nearby = [*shipped, *(str(other) for other in path.parent.glob("*.y*ml"))]
    hint = did_you_mean(name, nearby) or " `argmax configs` lists the shipped ones."
    raise ArgmaxError(f"there is no config '{name}', as a file or among the shipped ones.{hint}")


def summary_line(path: Path) -> str:
    """The comment on a shipped config's first line, which says what the config is for."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("#").strip()
