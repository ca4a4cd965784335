"""Seepage beside its peers, on the same models, records and threads."""
