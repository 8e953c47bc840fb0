import shutil
from importlib import resources
from itertools import product
from pathlib import Path

import cv2
from filelock import FileLock

from data_shards.cache_folder import cache_root
from data_shards.progress import Progress, silent
from sweeps.analysis.leaderboard import Leaderboard
from sweeps.commands import PathLike
from sweeps.commands.run import run

# Shipped with scikit-image: astronaut (NASA) and rocket (SpaceX) are in the public domain, and chelsea
# (Stefan van der Walt) and coffee (Rachel Michetti) are CC0.
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
SOURCES = ("by_depth", "patchy", "dense")
TILE = 72
LEAST_CONTRAST = 12


def demo(out: PathLike = "runs/demo", progress: Progress = silent) -> Leaderboard:
    """A real sweep over three kinds of synthetic haze, with no download, account or GPU."""
    folder = cache_root() / "demo"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not (folder / "sweep.yaml").exists():
            _cut_photos(folder)
        with resources.as_file(resources.files("sweeps") / "demo.yaml") as template:
            shutil.copyfile(template, folder / "sweep.yaml")
    return run(folder / "sweep.yaml", out, progress=progress)


def _cut_photos(folder: Path) -> None:
    """Deal tiles of the photos out among the sources, so that no two share a scene."""
    from skimage import data

    tiles = {}
    for name in PHOTOS:
        photo = getattr(data, name)()
        for top, left in product(*(range(0, side - TILE + 1, TILE) for side in photo.shape[:2])):
            tile = photo[top : top + TILE, left : left + TILE]
            if tile.std(axis=(0, 1)).mean() >= LEAST_CONTRAST:
                tiles[f"{name}{top:03}x{left:03}.png"] = tile
    for index, (name, tile) in enumerate(tiles.items()):
        source = folder / SOURCES[index % len(SOURCES)]
        source.mkdir(exist_ok=True)
        (source / name).write_bytes(cv2.imencode(".png", tile[..., ::-1])[1].tobytes())
