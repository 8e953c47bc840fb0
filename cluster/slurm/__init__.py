"""Running a command on a Ray cluster inside a Slurm job."""
