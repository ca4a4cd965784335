"""Save a hook, and take its deliveries. A delivery is only written down, so that its sender never waits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx
from fastapi import HTTPException
from sqlalchemy import select

from api.deps import Service
from api.hooks.generic import Generic
from api.hooks.huggingface import HuggingFace
from api.hooks.mlflow import Mlflow
from api.hooks.registry import NOT_ITS_SECRET, Registry
from attacks.planning import unknown_attacks
from seepage.errors import Fault, InputError, SeepageError, blaming
from seepage.schemas.hooks import HookRequest, HookSettings, Receipt, SavedHook
from store import hooks
from store.datasets import find_dataset
from store.events import Actor
from store.hooks import HookSecrets, Listed
from store.policies import find_policy
from store.settings import Settings
from store.tables import HookRow, now

KINDS: dict[str, type[Registry]] = {"mlflow": Mlflow, "huggingface": HuggingFace, "generic": Generic}


class RegistryError(SeepageError):
    """It may answer later."""


def registry_of(settings: Settings, row: HookRow) -> Registry:
    hook = HookSettings.model_validate(row.settings)
    return KINDS[hook.kind](hook, hooks.secrets_of(settings, row), settings)


@contextmanager
def asking_registry() -> Iterator[None]:
    """The errors' own texts hold the URL, which may be signed."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        message = f"{error.request.url.host} answers {status}. Check the hook's `url`, `source` and `headers`."
        raise (InputError if status in (400, 404) else RegistryError)(message) from None
    except httpx.HTTPError as error:
        raise RegistryError(
            f"The registry cannot be reached ({type(error).__name__}). Check the hook's `url`."
        ) from None


def save_hook(service: Service, actor: Actor, name: str, asked: HookRequest, service_url: str) -> SavedHook:
    store = service.store
    with store.read() as session:
        for field in ("members", "non_members", "policy"):
            if isinstance(named := getattr(asked, field), str):
                with blaming(field):
                    (find_policy if field == "policy" else find_dataset)(session, actor.project_id, named)
    if faults := unknown_attacks("attacks", [attack.name for attack in asked.attacks]):
        raise InputError(*faults)
    headers = {header: value.get_secret_value() for header, value in asked.headers.items()}
    try:
        with blaming("url" if asked.url else "source"), asking_registry():
            newest = KINDS[asked.kind](asked, HookSecrets(secret="", headers=headers), store.settings).versions(None)
    except (ValueError, KeyError, AttributeError):
        raise InputError(Fault("url", "The reply is not MLflow's. Give the tracking server's own URL.")) from None
    with store.write() as session:
        saved = hooks.put_hook(
            session, store.settings, actor, name, asked, service_url, newest[0].made if newest else 0
        )
        for version in newest:
            hook = hooks.find_hook(session, actor.project_id, name)
            # A hook that is saved again may have a version still to hear of.
            if version.made == hook.since and (version.made or not hooks.has_pulls(session, hook)):
                hooks.notice(session, store.settings, hook, version, "predecessor")
    return saved


def take_delivery(service: Service, public_id: str, headers: Mapping[str, str], body: bytes) -> Receipt:
    store = service.store
    with store.read() as session:
        row = session.scalar(select(HookRow).where(HookRow.public_id == public_id))
    if row is None:
        raise HTTPException(401, NOT_ITS_SECRET)
    news, receipt = registry_of(store.settings, row).receive(headers, body), Receipt()
    with store.write() as session:
        if news and (row := session.get(HookRow, row.id)):
            if isinstance(news, Listed):
                receipt.pull = hooks.show_pull(hooks.notice(session, store.settings, row, news))
            else:
                row.poll_at = now()
    service.news.set()
    return receipt
