"""A version records whether it has gradients and can be fitted again, which the name of its format used to imply."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    versions = sa.table("model_versions", sa.column("id"), sa.column("info", sa.JSON))
    connection = op.get_bind()
    for number, info in connection.execute(versions.select()).all():
        networks = ("pt2", "huggingface", "safetensors", "federated-run", "encoder")
        info["differentiable"] = info["format"] in networks and info["output"] != "images"
        info["refittable"] = info["format"] in ("skops", "xgboost", "lightgbm")
        connection.execute(versions.update().where(versions.c.id == number).values(info=info))
