"""Converts datasets to shards, and reads shards as mixed, augmented batches."""
