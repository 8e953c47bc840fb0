"""Every kind of cluster profile."""

from cluster.kubernetes.profile import KubernetesProfile
from cluster.slurm.profile import SlurmProfile

Profile = SlurmProfile | KubernetesProfile
PROFILES: dict[str, type[Profile]] = {"slurm": SlurmProfile, "kubernetes": KubernetesProfile}
