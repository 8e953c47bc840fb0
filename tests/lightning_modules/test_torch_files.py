"""Files from before PyTorch 1.6. The reference is torch's own unrestricted loader, on files that we trust."""

import pickle
from pathlib import Path

import pytest
import torch

from lightning_modules.torch_files import load_safely

PUBLISHED = Path(__file__).parents[3] / "shared/data/weights/aod_net.pth"


def saved_as_of_old(content, folder):
    torch.save(content, folder / "old.pth", _use_new_zipfile_serialization=False)
    return folder / "old.pth"


def many_tensors():
    """Every type, with views of one storage, and enough entries for the pickle's long memo keys."""
    torch.manual_seed(0)
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    tensors = {
        f"{name}{n}": (torch.rand(n, 3) * 9).to(getattr(torch, name)) for name in names for n in range(9)
    }
    shared = torch.rand(4, 6)
    return tensors | {"whole": shared, "view": shared.T[1:, ::2], "parameter": torch.nn.Parameter(shared)}


def test_an_old_file_gives_what_was_saved(tmp_path):
    content = {"model": many_tensors(), "epoch": 3}
    torch.testing.assert_close(load_safely(saved_as_of_old(content, tmp_path)), content, rtol=0, atol=0)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="AOD-Net's published weights are not here")
def test_a_published_file_from_a_gpu():
    expected = torch.load(PUBLISHED, "cpu", weights_only=False)
    torch.testing.assert_close(load_safely(PUBLISHED), expected, rtol=0, atol=0)


def test_an_old_file_that_is_cut_short_anywhere_is_refused(tmp_path):
    path = saved_as_of_old({"a": torch.rand(3), "b": torch.rand(2)}, tmp_path)
    whole = path.read_bytes()
    for length in range(20, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises((EOFError, ValueError)):
            load_safely(path)


def test_code_in_an_old_file_is_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    for content in ({"weight": torch.ones(1), "extra": MakesAFile()}, torch.nn.Linear(1, 1)):
        with pytest.raises(pickle.UnpicklingError):
            load_safely(saved_as_of_old(content, tmp_path))
    assert not (tmp_path / "made").exists()
