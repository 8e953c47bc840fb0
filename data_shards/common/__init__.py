"""General plumbing that knows nothing of images: files, progress, registries, validation and plugins."""
