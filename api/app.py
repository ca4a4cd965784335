"""The FastAPI application."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from api.deps import Service
from api.problems import DOCUMENTED, install_problems
from api.routes import attacks, datasets, events, health, jobs, keys, models, policies
from seepage import __version__

DESCRIPTION = """Tells a team whether its own models leak their training data.

Authorize with a key. Register datasets named `train` and `holdout` and a model named `classifier`, and the
examples under `POST /v1/jobs` run as they stand."""


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Seepage",
        version=__version__,
        description=DESCRIPTION,
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    install_problems(app)
    for resource in (models, datasets, jobs, attacks, policies, events, keys):
        app.include_router(resource.router, prefix="/v1", responses=DOCUMENTED)
    app.include_router(health.router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    return app
