"""Converts a raw dataset to shards. `sharding.write_shards` lists the steps."""
