"""Presents results as tables and as the HTML report. The name `sweeps.report` belongs to the command."""
