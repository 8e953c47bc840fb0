"""From a search to running jobs."""
