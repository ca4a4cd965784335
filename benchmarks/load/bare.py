"""The yardstick for status polls: a FastAPI route that reads one row, with no key and no middleware."""

import os

from fastapi import FastAPI
from sqlalchemy import create_engine, text

app = FastAPI()
engine = create_engine(os.environ["DATABASE"].replace("postgresql:", "postgresql+psycopg:"), pool_size=40)
ROW = text("SELECT public_id, status, verdict FROM jobs WHERE public_id = :id")


@app.get("/v1/jobs/{id}")
def status(id: str) -> dict[str, str | None]:
    with engine.connect() as connection:
        return dict(connection.execute(ROW, {"id": id}).one()._mapping)
