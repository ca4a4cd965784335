"""Turns a stored file or an endpoint into a target, and a data file into records."""
