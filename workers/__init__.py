"""Celery tasks, and the runner: the one process that opens users' files."""
