"""One inference protocol a file, found by `models_registry.endpoints.protocol`."""
