"""What `check` makes of `resources`, and what a share of a card is held to."""

from pathlib import Path
from unittest import mock

import pytest

from cluster.common.machine import Node
from data_shards.common.progress import silent
from lightning_modules.hardware.devices import claim_device
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resources: {gpus_per_trial: 0.5, workers_per_trial: 2}", "each rank needs a GPU to itself"),
        ("resources: {gpus_per_trial: 1.5}", "several GPUs must be whole ones"),
        ("resources: {gpus_per_trial: 2}\nspace: {batch: [2, 3]}", "space.batch: a batch of 3 cannot be"),
        ("resources: {gpus_per_trial: 2}\nspace: {batch: {low: 2, high: 8}}", "List multiples of 2"),
        (
            "resources: {gpus_per_trial: 2}\nspace: {model: [aod_net, cyclegan]}",
            "cyclegan needs adversarial training here, which runs on one device only",
        ),
        (
            "resources: {gpus_per_trial: 2}\nspace: {model: [{name: routed, dense: cyclegan}]}",
            "routed needs adversarial training here, which runs on one device only",
        ),
    ],
)
def test_check_refuses_what_ranks_cannot_share(hazesweep, sweep_file, text, message):
    path = sweep_file(text, crop=32)
    Path("profile.yaml").write_text('{kind: slurm, nodes: 1, gpus_per_node: 2, time: "01:00:00"}')
    refused = hazesweep("check", path, "--cluster=profile.yaml")
    assert (refused.status, message in refused.err) == (2, True), refused.err


def test_a_quarter_of_a_card_means_four_trials_each_capped_at_a_quarter_of_its_memory(sweep_file):
    file = SweepFile(sweep_file("resources: {gpus_per_trial: 0.25}\nsearch: {seeds: 9}"))
    plan = make_plan(file, None, silent, cluster=[Node(cpus=8, gpus=1, memory=0)])
    assert (plan.allocation.slots, plan.allocation.cpus) == (4, 2)
    with (
        mock.patch("torch.cuda.current_device", return_value=0),
        mock.patch("torch.cuda.mem_get_info", return_value=(0, 16 * 2**30)),
        mock.patch("torch.cuda.set_per_process_memory_fraction") as cap,
        claim_device(plan.runtime) as device,
    ):
        cap.assert_called_once_with((4 - 0.75) / 16, device)  # Less 768 MiB for the CUDA context.
