"""Starting or joining Ray, and running tasks on it with Ray Tune."""
