"""General plumbing that knows nothing of sweeps."""
