"""Read rows from mapped shards: the pool of mappings, the gather, and read-ahead."""
