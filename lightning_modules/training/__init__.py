"""The one training path, which `job.run_job` starts."""
