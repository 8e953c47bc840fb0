"""Runs a plan: `scheduler` decides what happens next, and `driver` and `job_queue` carry that out."""
