"""The service on Postgres and Redis, under load."""
