"""What is on disk: folders, manifests, shard tables, shards, commits, and the cache."""
