"""Prints the results of `doctor`."""

import textwrap

from sweeps.cli.output import print_table
from sweeps.common.text import setting
from sweeps.diagnostics.diagnosis import Diagnosis, Timing


def print_diagnosis(diagnosis: Diagnosis) -> None:
    rows = (
        [check.name, "ok" if check.passed else "FAILED", _summary(check.detail)] for check in diagnosis.checks
    )
    print_table(["check", "result", ""], rows, (0, 1, 2))
    if diagnosis.timings:
        print(f"\nSpeed of {diagnosis.timed}:\n")
        headers = ["options", "steps a second", "gain", "start-up", "PSNR difference", ""]
        print_table(headers, (_timing_row(each, diagnosis.timings[0]) for each in diagnosis.timings), (0, 5))
    if diagnosis.settings:
        print("\nThese are the fastest settings whose results agree. Merge them into your sweep file:\n")
        for section, fields in diagnosis.settings.items():
            print(f"{section}:", *(f"  {name}: {setting(value)}" for name, value in fields.items()), sep="\n")
    print("\nPaste this block into a bug report:\n\n```text")
    for name, value in diagnosis.machine.items():
        print(f"{name}: {value}")
    for check in diagnosis.checks:
        print(f"{check.name}: {'ok' if check.passed else _indented(check.detail)}")
    for timing in diagnosis.timings:
        result = _indented(timing.problem) or f"{timing.steps_per_second:.3g} steps a second"
        print(f"{timing.options}: {result}")
    print("```")


def _timing_row(timing: Timing, eager: Timing) -> list[str]:
    if not (timing.steps_per_second and eager.steps_per_second):
        return [str(timing.options), "", "", "", "", _summary(timing.problem)]
    return [
        str(timing.options),
        f"{timing.steps_per_second:,.1f}",
        f"{timing.steps_per_second / eager.steps_per_second:.2f}x",
        f"{timing.startup_seconds:.0f} s",
        f"{timing.difference:.3f} dB",
        timing.problem,
    ]


def _summary(detail: str) -> str:
    """A traceback ends with its cause. The bug report's block has the rest."""
    return detail.splitlines()[-1] if "Traceback" in detail or "its process ended" in detail else detail


def _indented(detail: str) -> str:
    return textwrap.indent(detail, "  ").lstrip()
