import re
from pathlib import Path

import jsonschema
import pytest

from sweeps.config.sweep_file import SweepFile
from sweeps.config.yaml_text import parse_yaml
from tools.reference import generated, schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WHOLE_SWEEPS = [
    block
    for page in PAGES
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    if re.search(r"^sources:", block, re.MULTILINE)
]


def test_the_reference_and_the_schema_are_those_of_the_model():
    assert {path: path.read_text() for path in generated()} == generated(), "run python -m tools.reference"


@pytest.mark.parametrize("text", WHOLE_SWEEPS, ids=range(len(WHOLE_SWEEPS)))
def test_each_example_is_a_valid_sweep_and_fits_the_schema(text, tmp_path):
    (tmp_path / "s.yaml").write_text(text)
    assert SweepFile(tmp_path / "s.yaml").sweep.sources
    jsonschema.validate(parse_yaml(text)[0], schema())


def test_the_schema_refuses_a_misspelt_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"sources": {"a": "x"}, "trial": {"stpes": 1}}, schema())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
