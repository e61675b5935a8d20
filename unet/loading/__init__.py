"""Records to training batches: the plan, the cache, augmentation and workers."""
