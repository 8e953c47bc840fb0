"""A dataset as it was downloaded, to shards."""
