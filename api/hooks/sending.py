"""Send one callback, signed, and note how it went."""

import json

import httpx
from standardwebhooks import Webhook

from api.downloads import guarded_client
from seepage.errors import InputError
from store import callbacks
from store.callbacks import Delivery, Receiver
from store.credentials import decrypt
from store.database import Store
from store.tables import now
from workers.surviving import surviving


@surviving("callback not settled")
def deliver(store: Store, delivery: Delivery) -> None:
    status = 0
    try:
        status = _post(store, delivery)
        error = None if httpx.codes.is_success(status) else f"It answers {status}."
    except InputError as refusal:
        error = str(refusal)
    except httpx.HTTPError as failure:
        error = f"It cannot be reached ({type(failure).__name__})."
    with store.write() as session:
        callbacks.settle(session, delivery, error, gone=status == 410)


def _post(store: Store, delivery: Delivery) -> int:
    receiver = Receiver.model_validate_json(decrypt(store.settings, delivery.sealed))
    body, sent = json.dumps(delivery.body), now()
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.id,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(receiver.secret).sign(delivery.id, sent, body),
    }
    with (
        guarded_client(receiver.url, store.settings, headers) as client,
        client.stream("POST", receiver.url, content=body) as reply,
    ):
        return reply.status_code
