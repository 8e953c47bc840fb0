import subprocess
import sys

SCRIPT = """
import fcntl, sys
from cluster.common.errors import ClusterError
from cluster.ray.local import local_ray

path = sys.argv[1]

def lock():
    fcntl.flock(file := open(path, "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    return file

with local_ray(1, 1):
    from cluster.ray.node_check import check_gpu_nodes
    from cluster.ray.node_hold import held_on_every_node

    check_gpu_nodes(lambda: None)
    try:
        check_gpu_nodes(lambda: "the driver is too old")
    except ClusterError as error:
        print(error)
    with held_on_every_node(lock):
        try:
            lock()
        except BlockingIOError:
            print("held")
    fcntl.flock(open(path), fcntl.LOCK_EX)
    print("released")
"""


def test_gpu_nodes_are_asked_and_what_a_node_holds_lasts_for_the_block(tmp_path, isolated_network):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "lock"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.stdout.endswith(": the driver is too old\nheld\nreleased\n"), result.stderr
    assert result.stdout.startswith("no trial was started, because a GPU cannot be used.\nOn ")
