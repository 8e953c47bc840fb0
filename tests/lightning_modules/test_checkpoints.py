import numpy as np
import pytest
import safetensors.torch
import torch

from lightning_modules.networks.building import build_model
from lightning_modules.weights.checkpoints import (
    DamagedCheckpointError,
    exported_checkpoint,
    load_weights,
    read_checkpoint,
    require_checkpoint,
    save_checkpoint,
)

MODEL = {"name": "aod_net"}
OURS = ["ours.pt", "ours.safetensors"]


def write(path):
    torch.manual_seed(0)
    network = build_model(MODEL)
    checkpoint = {"model": MODEL, "weights": network.state_dict(), "step": 7, "seconds": 1.5, "delivered": {}}
    if path.name == "ours.pt":
        save_checkpoint(checkpoint, path)
    elif path.name == "ours.safetensors":
        path.write_bytes(exported_checkpoint(MODEL, network, checkpoint))
    else:
        torch.save({"params": network.state_dict()}, path)
    return checkpoint


def assert_intact(found, original):
    torch.testing.assert_close(found["weights"], dict(original["weights"]), rtol=0, atol=0)
    assert all(found[key] == original[key] for key in ("model", "step", "seconds", "delivered"))


@pytest.mark.parametrize("name", OURS)
def test_any_damage_is_detected_or_changes_nothing(tmp_path, name):
    path, random = tmp_path / name, np.random.default_rng(0)
    original, intact = write(path), path.read_bytes()
    assert_intact(require_checkpoint(path), original)
    detected = 0
    for attempt in range(300):
        data, place = bytearray(intact), random.integers(len(intact))
        if attempt % 3:
            data[place] ^= 1 << random.integers(8)
        else:
            data[place : place + 512] = bytes(len(data[place : place + 512]))
        path.write_bytes(data)
        try:
            assert_intact(require_checkpoint(path), original)
        except DamagedCheckpointError:
            detected += 1
    assert detected > 200


@pytest.mark.parametrize("name", [*OURS, "theirs.pth"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_damaged(tmp_path, name, kept):
    write(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DamagedCheckpointError, match=f"{name} is damaged"):
        read_checkpoint(path)


def test_outside_weights_with_a_zeroed_tensor_are_refused(tmp_path):
    tensor = write(path := tmp_path / "theirs.pth")["weights"]["layers.3.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(tensor[:512], bytes(512)))
    with pytest.raises(DamagedCheckpointError, match="Bad CRC"):
        load_weights(build_model(MODEL), path)


def test_weights_saved_without_crcs_load(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        original = write(tmp_path / "theirs.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    load_weights(network := build_model(MODEL), tmp_path / "theirs.pth")
    torch.testing.assert_close(network.state_dict(), original["weights"], rtol=0, atol=0)


def test_an_export_without_a_checksum_opens(tmp_path):
    original = write(path := tmp_path / "ours.safetensors")
    with safetensors.safe_open(path, "pt") as file:
        metadata = {"hazesweep": file.metadata()["hazesweep"]}
    safetensors.torch.save_file(original["weights"], tmp_path / "old.safetensors", metadata)
    assert_intact(require_checkpoint(tmp_path / "old.safetensors"), original)


def test_a_missing_checkpoint_counts_as_damaged_only_where_one_is_required(tmp_path):
    assert read_checkpoint(tmp_path / "gone.pt") is None
    with pytest.raises(DamagedCheckpointError, match="is missing"):
        require_checkpoint(tmp_path / "gone.pt")
