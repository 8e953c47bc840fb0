"""hazesweep's Python interface: one function per command, as in `sweeps.run("sweep.yaml")`.

Each is imported on first use, so that reading results never waits for torch or Ray.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.commands.cache import cache as cache
    from sweeps.commands.cancel import cancel as cancel
    from sweeps.commands.check import check as check
    from sweeps.commands.dehaze import dehaze as dehaze
    from sweeps.commands.demo import demo as demo
    from sweeps.commands.doctor import doctor as doctor
    from sweeps.commands.evaluate import evaluate as evaluate
    from sweeps.commands.export import export as export
    from sweeps.commands.figure import figure as figure
    from sweeps.commands.init import init as init
    from sweeps.commands.inspect import inspect as inspect
    from sweeps.commands.leaderboard import leaderboard as leaderboard
    from sweeps.commands.logs import logs as logs
    from sweeps.commands.models import models as models
    from sweeps.commands.paper_table import paper_table as paper_table
    from sweeps.commands.pull import pull as pull
    from sweeps.commands.recommend import recommend as recommend
    from sweeps.commands.recommend_from_table import recommend_from_table as recommend_from_table
    from sweeps.commands.report import report as report
    from sweeps.commands.run import run as run
    from sweeps.commands.shard import shard as shard
    from sweeps.commands.status import status as status
    from sweeps.commands.submit import submit as submit
    from sweeps.commands.sync import sync as sync
    from sweeps.commands.sync_tensorboard import sync_tensorboard as sync_tensorboard
    from sweeps.commands.train import train as train


def __getattr__(name: str) -> Any:
    module = f"sweeps.commands.{name}"
    if name.startswith("_") or importlib.util.find_spec(module) is None:
        raise AttributeError(f"module 'sweeps' has no attribute '{name}'")
    return getattr(importlib.import_module(module), name)
