"""Reading shards, and caching their decoded images."""
