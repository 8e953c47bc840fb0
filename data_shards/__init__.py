"""Images to shards, and shards to mixed, augmented batches."""
