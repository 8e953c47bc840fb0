import pytest

from tests.clusters_real.slurm_cluster import slurm_cluster


@pytest.fixture(scope="session")
def cluster():
    """Its namespaces and folder are its own, so several test runs can each have one at once."""
    with slurm_cluster() as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    """The two-node Slurm, whose queue is emptied after the test."""
    yield cluster
    cluster.clear()
