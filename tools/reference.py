"""Writes the sweep file's reference page and JSON Schema from its one model: python -m tools.reference"""

import json
from pathlib import Path

from pydantic import BaseModel

from data_shards.ingest.options import Haze
from sweeps.common.text import setting
from sweeps.config import model
from sweeps.search import SEARCHES

DOCS = Path(__file__).parents[1] / "docs"
SECTIONS = {
    "The top level": model.Sweep,
    "A source": model.Source,
    "A source's `haze`": Haze,
    "`trial`": model.TrialSection,
    "A range in `space`": model.Range,
    "`search`": model.SearchSection,
    "`objective`": model.Objective,
    "`detection`": model.Detection,
    "`resources`": model.Resources,
    "`wandb`": model.Wandb,
}
INTRODUCTION = """# Sweep file reference

Every field, generated from the model that checks the file (`python -m tools.reference`).
[The sweep file](sweep-file.md) explains them with examples. For completion in an editor, copy
[sweep.schema.json](sweep.schema.json) and begin the file with
`# yaml-language-server: $schema=sweep.schema.json`.
"""


def schema() -> dict:
    """pydantic's schema, and the shorthands that the model's validators expand."""
    result = model.Sweep.model_json_schema()
    shorthands = {
        "Source": {"type": "string"},
        "Detection": {"type": "string"},
        "Simplex": {"const": "simplex"},
        "Bounds": {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2},
    }
    for name, shorthand in shorthands.items():
        result["$defs"][name] = {"anyOf": [shorthand, result["$defs"][name]]}
    result["$defs"]["SearchSection"]["properties"]["method"]["anyOf"][0]["enum"] = SEARCHES.names()
    result["required"].remove("name")
    return result


def page() -> str:
    lines = [INTRODUCTION]
    for title, section in SECTIONS.items():
        lines += [f"## {title}\n", "| Field | Default | Meaning |", "| --- | --- | --- |"]
        for name, described in section.model_json_schema()["properties"].items():
            default = section.model_fields[name].default
            plain = not (section.model_fields[name].is_required() or isinstance(default, BaseModel))
            shown = f"`{setting(default)}`" if plain and default not in (None, [], {}) else ""
            options = [
                option for each in [described, *described.get("anyOf", [])] for option in each.get("enum", [])
            ]
            if (section, name) == (model.SearchSection, "method"):
                options = SEARCHES.names()
            choices = f" One of {', '.join(f'`{option}`' for option in options)}." if options else ""
            lines.append(f"| `{name}` | {shown} | {described['description']}{choices} |")
        lines.append("")
    return "\n".join(lines)


def generated() -> dict[Path, str]:
    return {DOCS / "reference.md": page(), DOCS / "sweep.schema.json": json.dumps(schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
