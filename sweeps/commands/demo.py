from importlib import resources
from itertools import product
from pathlib import Path

from filelock import FileLock

from data_shards.common.files import replacing
from data_shards.common.progress import Progress, silent
from data_shards.images.decoding import encode_png
from data_shards.storage.cache_folder import cache_root
from sweeps.commands.report import Report, report
from sweeps.commands.run import run
from sweeps.common.paths import PathLike

# Shipped with scikit-image: astronaut (NASA) and rocket (SpaceX) are in the public domain, and chelsea
# (Stefan van der Walt) and coffee (Rachel Michetti) are CC0.
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
TILE = 96
MIN_CONTRAST = 12


def demo(out: PathLike = "runs/demo", progress: Progress = silent) -> Report:
    """Run a mixture search on synthetic haze in the run folder `out`, and write its report."""
    folder = cache_root() / "demo"
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        _cut_photos(folder / "photos")
        with replacing(folder / "sweep.yaml") as file:
            file.write((resources.files("sweeps") / "demo.yaml").read_bytes())
    run(folder / "sweep.yaml", out, progress=progress)
    return report(out, progress=progress)


def _cut_photos(folder: Path) -> None:
    from skimage import data

    for name in PHOTOS:
        photo = getattr(data, name)()
        for top, left in product(*(range(0, side - TILE + 1, TILE) for side in photo.shape[:2])):
            tile, path = photo[top : top + TILE, left : left + TILE], folder / f"{name}{top:03}x{left:03}.png"
            if tile.std(axis=(0, 1)).mean() >= MIN_CONTRAST and not path.exists():
                with replacing(path, durable=False) as file:
                    file.write(encode_png(tile))
