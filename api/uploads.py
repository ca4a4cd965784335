"""Registration requests: a form whose file streams to disk after the key is checked, or JSON without a file."""

import os
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from python_multipart import create_form_parser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File

from api.limits import MOST_JSON_BYTES, refuse_deep
from seepage.errors import Fault, InputError
from seepage.schemas.base import faults_of
from store.settings import Settings

Form = TypeVar("Form", bound=BaseModel)
WRITE_BYTES = 2**22
MOST_PARTS = 50


async def receive(request: Request, schema: type[Form], folder: Path, settings: Settings) -> tuple[Form, Path | None]:
    """The request's fields, and its file if it has one."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind == "application/json":
            return schema.model_validate_json(await request.body()), None
        if kind != "multipart/form-data":
            raise HTTPException(415, "Send multipart/form-data with the file in a part named `file`, or JSON.")
        fields, file = await _read_form(request, folder, settings)
        return schema.model_validate({name: _decoded(schema, name, text) for name, text in fields.items()}), file
    except ValidationError as error:
        raise InputError(*faults_of(error.errors())) from error
    except (FormParserError, UnicodeDecodeError) as error:
        raise InputError("The form is malformed. Send it again, for example with `curl -F file=@PATH`.") from error


async def _read_form(request: Request, folder: Path, settings: Settings) -> tuple[dict[str, str], Path | None]:
    most = settings.max_upload_mb << 20
    too_large = HTTPException(
        413,
        f"The upload is over {settings.max_upload_mb:,} MiB. Upload a random sample, or raise SEEPAGE_MAX_UPLOAD_MB.",
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    request.scope["uploading"] = True
    fields: dict[str, str] = {}
    files: list[File] = []
    parser = create_form_parser(
        {"Content-Type": request.headers["content-type"].encode("latin-1")},
        lambda field: _add_field(fields, field),
        files.append,
        config={"UPLOAD_DIR": str(folder), "UPLOAD_DELETE_TMP": False, "MAX_MEMORY_FILE_SIZE": 0},
    )
    pending, received = bytearray(), 0
    async for chunk in request.stream():
        pending += chunk
        if len(pending) >= WRITE_BYTES or not chunk:
            received += len(pending)
            await run_in_threadpool(parser.write, bytes(pending))
            pending.clear()
            if received > most:
                raise too_large
            # Only files go to disk. Whatever else has arrived is in memory.
            if (
                received - sum(path.stat().st_size for path in folder.iterdir()) > MOST_JSON_BYTES
                or len(files) > MOST_PARTS
            ):
                raise HTTPException(413, "The form's fields are too large. Send the file as a file: `-F file=@PATH`.")
    parser.finalize()

    for file in files:
        file.close()
    if [file.field_name for file in files] not in ([], [b"file"]):
        raise InputError(Fault("file", "Send one file, in a part named `file`. Zip a folder first."))
    if files and not files[0].size:
        raise InputError(Fault("file", "It is empty. Check the path, and upload it again."))
    return fields, Path(os.fsdecode(files[0].actual_file_name or b"")) if files else None


def _add_field(fields: dict[str, str], field: Field) -> None:
    # A browser sends the fields that were left blank too.
    if field.value:
        fields[(field.field_name or b"").decode()] = field.value.decode()


def _decoded(schema: type[BaseModel], name: str, text: str) -> Any:
    """A field that is a list, an object or the empty text arrives as JSON."""
    if name not in _structured(schema) and text != '""':
        return text
    refuse_deep(text.encode())
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(Fault(name, f"It must be JSON ({error}).")) from error


def _structured(schema: type[BaseModel]) -> set[str]:
    properties = _json_schema(schema)["properties"]
    return {name for name, spec in properties.items() if spec.get("anyOf", [spec])[0].get("type") != "string"}


@cache
def _json_schema(schema: type[BaseModel]) -> dict[str, Any]:
    return schema.model_json_schema(ref_template="#/components/schemas/{model}")


def documented_body(schema: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI for a route that reads its own body. The nested schemas are in the document as parts of its reply."""
    fields = {key: value for key, value in _json_schema(schema).items() if key != "$defs"}
    # Without an example, Swagger's form would fill each field with a placeholder.
    blank = {name: spec | {"example": example.get(name, "")} for name, spec in fields["properties"].items()}
    file = {"type": "string", "format": "binary", "description": "The file, or a zip of the folder."}
    form = fields | {"properties": {"file": file, **blank}}
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": {"schema": form}, "application/json": {"schema": fields}},
        }
    }
