"""Running tasks on a Ray cluster: on this machine, on Slurm or on Kubernetes."""
