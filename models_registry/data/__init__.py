"""Data files. Only the runner imports these."""
