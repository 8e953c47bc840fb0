"""Using a dehazer outside a sweep: finding it, scoring it, and putting it on a leaderboard."""
