import json
from pathlib import Path

import pytest

import sweeps
from sweeps.commands.init import recipes
from sweeps.config.resolver import UNREAD, Resolver
from sweeps.config.space import Space
from sweeps.config.sweep_file import SweepFile


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings_by_row(path, overrides=()):
    file = SweepFile(path, overrides)
    space = Space(file.sweep, Resolver(dict.fromkeys(file.sweep.training_sources, UNREAD), file.locate))
    space.configuration({})
    return {tuple(point.values()): space.configuration(point).settings for point in space.corners()}


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("recipe", recipes())
def test_every_row_resolves_and_differs_from_the_others(recipe, quick):
    # These two would be downloaded.
    offline = ["stages.0.loss.perceptual.weight=0", "rows.pretrained={model.encoder: res2net50d}"]
    path = sweeps.init(recipe, quick=quick)
    rows = settings_by_row(path, offline if (recipe, quick) == ("ktdn_colour", False) else ())
    assert len({settings.key for settings in rows.values()}) == len(rows) > 1
    assert path.read_text().startswith(f"# {recipes()[recipe]}\n")
    assert not quick or list(SweepFile(path).sweep.sources) == ["sots", "nh_haze", "dense_haze"]


def test_the_mixing_recipe_has_the_studys_settings():
    settings = settings_by_row(sweeps.init("mixing_ratio"))["mix_10_1",]
    (stage,) = settings.stages
    assert settings.model == {"name": "ffa_net", "blocks": 19}
    assert (stage.crop, stage.lr, stage.batch, stage.steps) == (240, 1e-4, 2, 500_000)
    assert stage.mixture[0] == pytest.approx({"haze4k": 10 / 11, "nh_haze": 1 / 11})


def test_the_colour_recipes_rows_share_their_teacher():
    rows = settings_by_row(sweeps.init("ktdn_colour", quick=True))
    assert len({settings.jobs(0)[0].id for settings in rows.values()}) == 1


def test_without_a_name_the_recipes_are_listed(hazesweep):
    names = [recipe["name"] for recipe in json.loads(hazesweep("init", "--format", "json").out)]
    assert names == ["grid_size", "haziness_factor", "ktdn_colour", "mixing_ratio", "routed", "survey"]
    assert all(name in hazesweep("init").out for name in names)
    assert not list(Path().iterdir())


def test_a_file_is_never_overwritten(hazesweep):
    Path("survey.yaml").write_text("mine")
    result = hazesweep("init", "survey")
    assert (result.status, Path("survey.yaml").read_text()) == (2, "mine")
    assert "--out" in result.err


@pytest.mark.parametrize("out", ["here.yaml", "deeper/there.yaml"])
def test_a_given_path_means_the_same_from_the_file_and_keeps_the_sources_role(hazesweep, out):
    odd = 'my data/a: {b}, #c "é" \\1=2'
    sources = ["--source", f"sots_indoor={odd}", "--source", "its=s3://bucket/its"]
    assert hazesweep("init", "mixing_ratio", "--out", out, *sources).status == 0
    file = SweepFile(out)
    assert file.locate(file.sweep.sources["sots_indoor"].path) == str(Path(odd).resolve())
    assert (file.sweep.sources["sots_indoor"].role, file.sweep.sources["its"].path) == (
        "test",
        "s3://bucket/its",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grid"], "Did you mean 'grid_size'"),
        (["survey", "--source", "nhhaze=x"], "Did you mean 'nh_haze'"),
        (["survey", "--source", "x"], "name=path"),
    ],
)
def test_a_mistake_writes_nothing(hazesweep, arguments, message):
    result = hazesweep("init", *arguments)
    assert (result.status, list(Path().iterdir())) == (2, [])
    assert message in result.err
