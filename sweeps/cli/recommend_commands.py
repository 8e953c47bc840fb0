"""The `recommend` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sweeps
from data_shards.errors import InputError
from sweeps.cli.arguments import Format
from sweeps.cli.output import print_json, print_table

if TYPE_CHECKING:
    from sweeps.analysis.recommendation import Margin, Recommendation

TABLE = "From a table of results"

app = typer.Typer()


@app.command()
def recommend(
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="The run folder.")] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this scored metric as the objective.")
    ] = None,
    across: Annotated[
        str | None,
        typer.Option(
            metavar="HOW", help="Combine sources by mean, worst, one source, or weights like 1:3:0."
        ),
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="A table with one result per row.", rich_help_panel=TABLE),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="GLOB",
            help="The weight columns, as in 'w_*', or one column of ratios.",
            rich_help_panel=TABLE,
        ),
    ] = None,
    scores: Annotated[
        str | None, typer.Option(metavar="GLOB", help="The score columns to average.", rich_help_panel=TABLE)
    ] = None,
    minimize: Annotated[
        bool, typer.Option("--minimize", help="Lower scores are better.", rich_help_panel=TABLE)
    ] = False,
    predict: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Predict these mixtures' scores.", rich_help_panel=TABLE),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SCORE",
            help="The `at_risk` within which the answer is decided.",
            show_default="the objective's",
        ),
    ] = None,
    format: Format = "table",
) -> None:
    """Recommend a mixture, with its gain over the baselines and the most that it can cost."""
    if run and not any([table, weights, scores, minimize, predict]):
        answer = sweeps.recommend(run, metric, across, tolerance)
    elif table and weights and scores and not any([run, metric, across]):
        answer = sweeps.recommend_from_table(table, weights, scores, minimize, predict, tolerance)
    else:
        raise InputError("give either RUN, or --table with --weights and --scores. Do not combine the two.")
    (print_json if format == "json" else _print_answer)(answer)


def _print_answer(answer: "Recommendation") -> None:
    state = "Decided: that is" if answer.decided else "Not decided: that is not known to be"
    print(answer.sentence, f"{state} within the tolerance of {answer.tolerance:.2g}.", sep="\n")
    if answer.model:
        print(f"Model: {answer.model}")
    scenes = ", ".join(f"{count} of {name}" for name, count in answer.scenes.items())
    print(f"Objective: {answer.objective}" + f". Scenes scored: {scenes}." * bool(scenes), end="\n\n")
    rows = []
    for name, share in answer.mixture.items():
        rows.append([name, f"{share:.1%}", "{:.0%} to {:.0%}".format(*answer.range[name])])
        if effect := answer.sources.get(name):
            rows[-1] += [
                f"{effect.score:#.4g}",
                "" if effect.gain is None else f"{effect.gain:+.3g}",
                f"{effect.gives_up:.3g}",
            ]
    baseline = answer.baseline_name("equal")
    effects = ["score", f"gain over\n{baseline}", "loss against\nits best mixture"] * bool(answer.sources)
    print_table(["source", "share", "range of those\nas good", *effects], rows)
    print()
    margins = (
        [answer.baseline_name(name), *_margin_cells(margin, answer)]
        for name, margin in answer.margins.items()
        if margin or "nearest to equal" not in answer.margins
    )
    print_table(["gain over", "ratio", "by", "95% interval"], margins, (0, 1))
    lines = [f"For a tighter bound: {answer.to_decide}"] * bool(answer.to_decide) + answer.notes
    if answer.sweep_file:
        lines.append(f"To train on every non-test scene: hazesweep train {shlex.quote(answer.sweep_file)}")
    print("", *lines, sep="\n")
    if answer.predicted is not None:
        print()
        print_table(
            ["row", "predicted"],
            ([str(row), f"{score:.5g}"] for row, score in enumerate(answer.predicted, 1)),
        )


def _margin_cells(margin: "Margin | None", answer: "Recommendation") -> list[str]:
    if margin is None:
        return ["not trained", "", ""]
    if margin.ratio == answer.ratio:
        return [margin.ratio, "", "the same mixture"]
    return [
        margin.ratio,
        f"{margin.margin:.3g}",
        "unknown" if margin.low is None else f"{margin.low:.3g} to {margin.high:.3g}",
    ]
