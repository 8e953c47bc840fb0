"""What every kind of cluster shares: profiles, tasks, errors and machine sizes."""
