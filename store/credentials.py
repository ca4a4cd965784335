"""Credentials and sessions, encrypted."""

import base64
import hashlib
import os
import secrets
import tempfile
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken

from seepage.errors import InputError
from store.settings import Settings


def encrypt(settings: Settings, plain: str) -> str:
    return _cipher(settings).encrypt(plain.encode()).decode()


def decrypt(settings: Settings, token: str, seconds: int | None = None) -> str:
    try:
        return _cipher(settings).decrypt(token.encode(), seconds).decode()
    except InvalidToken as error:
        raise InputError(
            "Stored credentials cannot be decrypted. Give the API and every worker the same "
            "SEEPAGE_SECRET_KEY, or give the credentials again."
        ) from error


def _cipher(settings: Settings) -> Fernet:
    secret = settings.secret_key.get_secret_value() if settings.secret_key else _generated_secret(settings)
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(secret.encode()).digest()))


def _generated_secret(settings: Settings) -> str:
    path = settings.data_dir / "secret.key"
    if not path.exists():
        # A link appears whole or not at all, so two processes that race agree on one secret.
        with tempfile.NamedTemporaryFile("w", dir=settings.data_dir) as file, suppress(FileExistsError):
            file.write(secrets.token_urlsafe(32))
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)
    return path.read_text()
