"""Copy files from the Hugging Face Hub, S3 or a URL, where the operator allows it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import httpx

from models_registry.extras import require
from models_registry.plain_folders import COMPONENTS, SUFFIXES
from seepage.errors import InputError, explaining, listing
from seepage.packing import zip_files, zip_folder
from store.settings import Settings
from workers.guard import require_allowed
from workers.relay import relay_to

MOST_OBJECTS = 1_000_000
REPLY_SECONDS = 20


def download_from_hub(pinned: str, scratch: Path, settings: Settings) -> Path:
    hub = require("huggingface_hub", "transformers", "huggingface")
    require_allowed(hub.HfApi().endpoint, settings.allowed_hosts)
    repository, _, commit = pinned.partition("@")
    folder = scratch / "hub"
    with explaining(f"{pinned} cannot be fetched", "Check the name and commit. A private model needs HF_TOKEN."):
        files = hub.model_info(repository, revision=commit, files_metadata=True).siblings
        names = {file.rfilename for file in files}
        wanted = [file for file in files if _is_needed(PurePosixPath(file.rfilename), names)]
        refuse_size(sum(file.size or 0 for file in wanted), settings)
        for file in wanted:
            hub.hf_hub_download(repository, file.rfilename, revision=commit, local_dir=folder)
    zip_folder(folder, scratch / "download")
    shutil.rmtree(folder)
    return scratch / "download"


def _is_needed(path: PurePosixPath, names: set[str]) -> bool:
    """Only plain data is fetched: no code, no pickled weights, and no second copy of any."""
    if path.suffix not in SUFFIXES or str(path.parent) not in (".", *COMPONENTS):
        return False
    if path.suffix != ".safetensors" or "model_index.json" not in names:
        return True
    if path.parent.name:
        return len(path.suffixes) == 1 or str(path.with_suffix("").with_suffix(".safetensors")) not in names
    return "lora" in path.name or "unet/config.json" not in names


def download_from_s3(uri: str, scratch: Path, settings: Settings) -> Path:
    """One object, or a zip of all the objects under a prefix that ends in a slash."""
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    allowed = any(f"{uri}/".startswith(f"{prefix.rstrip('/')}/") for prefix in settings.allowed_s3_prefixes)
    if not (uri.startswith("s3://") and allowed) or ".." in PurePosixPath(key).parts:
        raise InputError(
            f"{listing([uri])} is not under an s3:// prefix that the service may read. "
            "Its operator must add one to SEEPAGE_ALLOWED_S3_PREFIXES."
        )
    s3, path = require("boto3", "boto3", "s3").Session().client("s3"), scratch / "download"
    with explaining(f"{uri} cannot be read", "Check the URI, and the service's AWS credentials."):
        if key and not key.endswith("/"):
            refuse_size(s3.head_object(Bucket=bucket, Key=key)["ContentLength"], settings)
            s3.download_file(bucket, key, str(path))
            return path
        pages = s3.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=key, PaginationConfig={"MaxItems": MOST_OBJECTS + 1}
        )
        objects = [item for page in pages for item in page.get("Contents", ()) if not item["Key"].endswith("/")]
        if not 0 < len(objects) <= MOST_OBJECTS:
            raise InputError(f"The prefix must hold from 1 to {MOST_OBJECTS:,} objects. Check it, or use a sample.")
        refuse_size(sum(item["Size"] for item in objects), settings)
        bodies = (
            (item["Key"].removeprefix(key), s3.get_object(Bucket=bucket, Key=item["Key"])["Body"]) for item in objects
        )
        zip_files(bodies, path)
    return path


@contextmanager
def guarded_client(url: str, settings: Settings, headers: Mapping[str, str] | None = None) -> Iterator[httpx.Client]:
    """One that reaches only the allowed host of `url`, and follows no redirect."""
    with relay_to(url, settings) as relay:
        transport = httpx.HTTPTransport(uds=str(relay), verify=url.startswith("https"))
        with httpx.Client(transport=transport, headers=headers, timeout=REPLY_SECONDS, trust_env=False) as client:
            yield client


def copy_reply(client: httpx.Client, url: str, sink: IO[bytes], settings: Settings, before: int = 0) -> int:
    """Returns the bytes written, including those `before`."""
    with client.stream("GET", url) as reply:
        for chunk in reply.raise_for_status().iter_bytes(2**20):
            refuse_size(before := before + len(chunk), settings)
            sink.write(chunk)
    return before


def refuse_size(size: int, settings: Settings) -> None:
    if size > settings.max_upload_mb << 20:
        raise InputError(f"It is over {settings.max_upload_mb:,} MiB. Use a sample, or raise SEEPAGE_MAX_UPLOAD_MB.")
