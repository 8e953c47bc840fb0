"""Loads and scores a dehazer outside a sweep, and can add it to a run's leaderboard."""
