"""From a plan to finished jobs: what runs next, and what its results mean."""
