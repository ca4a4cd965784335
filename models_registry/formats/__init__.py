"""One model format a file, found by `models_registry.loading`. Only the runner imports these."""
