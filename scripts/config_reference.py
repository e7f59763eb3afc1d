"""Rewrite the table of keys in docs/config.md from the schema. A test checks that it is current."""

import json
from pathlib import Path

from argmax.config.schema import RunConfig
from argmax.validation import dotted_fields, section_of

PAGE = Path(__file__).parent.parent / "docs" / "config.md"
HEADING = "## Keys\n"


def page_with_keys(page: str) -> str:
    sections: dict[str, list[str]] = {}
    for key, field in dotted_fields(RunConfig):
        if section_of(field) and not field.description:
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
    PAGE.write_text(page_with_keys(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
