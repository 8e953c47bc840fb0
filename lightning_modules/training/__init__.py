"""Trains and scores one job. `job.run_job` is the entry point."""
