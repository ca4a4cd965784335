"""The FastAPI application."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from api.backstop import Backstop
from api.dashboard import pages, signing_in
from api.deps import Service
from api.problems import DOCUMENTED, install_problems
from api.reports.pages import STATIC
from api.routes import attacks, callbacks, datasets, events, health, hooks, jobs, keys, models, policies, results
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
    app.add_middleware(Backstop)
    install_problems(app)
    for resource in (jobs, models, datasets, results, attacks, policies, hooks, callbacks, events, keys):
        app.include_router(resource.router, prefix="/v1", responses=DOCUMENTED)
    for beside in (health, signing_in, pages):
        app.include_router(beside.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    for path in ("/", "/ui"):
        app.add_api_route(path, lambda: RedirectResponse(signing_in.HOME), include_in_schema=False)
    return app
