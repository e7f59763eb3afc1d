"""Rewrite the table of keys in docs/config.md from the schema. A test checks that it is current."""

import argparse
import ast
import inspect
import itertools
import json
from pathlib import Path

from argmax.config.schema import RunConfig
from argmax.settings.base import Settings
from argmax.settings.fields import dotted_fields, section_of

PAGE = Path(__file__).parent.parent / "docs" / "config.md"
HEADING = "## Keys\n"


def describe_fields(section: type[Settings]) -> None:
    """Make each field's docstring its description, here and in subclasses. On import, pydantic would be slow at it."""
    for base in reversed(section.__mro__[: section.__mro__.index(Settings)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for field, following in itertools.pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                section.model_fields[field.target.id].description = " ".join(following.value.value.split())
    for subclass in section.__subclasses__():
        describe_fields(subclass)


def page_with_keys(page: str) -> str:
    describe_fields(Settings)
    sections: dict[str, list[str]] = {}
    for key, field in dotted_fields(RunConfig):
        if (section_of(field) and not field.description) or key.startswith("eval.env."):
            continue
        default = "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
        choices = [choice for choice in getattr(field.annotation, "__args__", ()) if isinstance(choice, str)]
        unnamed = any(f"`{choice}`" not in field.description for choice in choices)
        text = field.description + (f" One of {', '.join(f'`{choice}`' for choice in choices)}." if unnamed else "")
        sections.setdefault(key.partition(".")[0] if "." in key else "The run", []).append(
            f"| `{key}` | {default} | {text} |"
        )
    tables = [
        f"\n### {name}\n\n| Key | Default | Meaning |\n| --- | --- | --- |\n" + "\n".join(rows) + "\n"
        for name, rows in sections.items()
    ]
    return page.partition(HEADING)[0] + HEADING + "".join(tables)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(page_with_keys(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
