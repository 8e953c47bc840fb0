"""Prints the results of `evaluate`."""

from collections.abc import Iterable

from sweeps.cli.output import print_json, print_table
from sweeps.common.text import printable, setting
from sweeps.evaluation.result import DetectionEvaluation, Evaluation


def print_evaluation(evaluation: Evaluation | DetectionEvaluation, format: str) -> None:
    if format == "json":
        print_json(evaluation)
    elif isinstance(evaluation, DetectionEvaluation):
        _print_detection(evaluation)
    else:
        _print_pairs(evaluation)


def _cells(scores: Iterable[float | None]) -> list[str]:
    return ["" if score is None else f"{score:.4f}" for score in scores]


def _print_detection(evaluation: DetectionEvaluation) -> None:
    changes = evaluation.change
    rows = [
        ["hazy", *_cells(evaluation.hazy[name] for name in changes)],
        ["dehazed", *_cells(getattr(evaluation, name) for name in changes)],
        ["change", *(f"{each.value:+z.4f}" for each in changes.values())],
    ]
    if reaches := [f"±{each.high - each.value:.4f}" for each in changes.values() if each.high is not None]:
        rows.append(["95% interval", *reaches])
    print_table(["", *changes], rows)
    print()
    rows = [[printable(name), *_cells(both.values())] for name, both in evaluation.classes.items()]
    print_table(["AP50", "hazy", "dehazed"], rows)
    scored = f"{evaluation.objects:,} objects in {evaluation.photos:,} photos (--split {evaluation.split})"
    print(f"\n{scored}; {evaluation.protocol}.")
    drawn = evaluation.pictures
    print(f"The boxes are drawn in {drawn}." if drawn else "Add --pictures DIR to draw the boxes.")
    for note in evaluation.notes:
        print(printable(note))


def _print_pairs(evaluation: Evaluation) -> None:
    metrics = max((list(scores) for scores in evaluation.sources.values()), key=len)
    means = list(evaluation.sources.items())
    if len(means) > 1:
        means.append(("mean of sources", dict(evaluation)))
    means += [(f"{name}, before dehazing", row) for name, row in evaluation.hazy.items()]
    rows = ([name, *_cells(row.get(metric) for metric in metrics)] for name, row in means)
    print_table(["source", *metrics], rows)
    kind = "images" if evaluation.hazy else "pairs"
    print(f"\n{evaluation.pairs} {kind} (--split {evaluation.split}); {evaluation.protocol}.")
    if evaluation.model is not None and evaluation.macs is not None:
        print(
            f"{setting(evaluation.model)}: {evaluation.parameters:,} parameters, {evaluation.macs / 1e9:.3g} "
            f"GMACs at 256x256, {evaluation.seconds_per_image:.3g} s per image on {evaluation.device}."
        )
    if evaluation.confusion:
        print(
            f"\nThe classifier's accuracy is {evaluation.accuracy:.3f}, counting clear images as class none:"
        )
        print_table(
            ["true", *(f"predicted {name}" for name in evaluation.confusion)],
            ([true, *map(str, counts.values())] for true, counts in evaluation.confusion.items()),
        )
    for note in evaluation.notes:
        print(note)
