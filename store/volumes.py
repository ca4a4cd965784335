"""Where blobs' bytes are: a folder, or an S3 bucket. A key is `project/xx/sha256`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from seepage.errors import SeepageError


class Folder:
    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self._root = root

    def place(self, key: str, scratch: Path) -> Path:
        """Where a runner will find it, once it has been brought."""
        return self._root / key

    def bring(self, key: str, path: Path) -> None:
        if path != self._root / key:
            shutil.copyfile(self._root / key, path)

    def send_ahead(self, key: str, path: Path) -> None:
        """Do what is slow about `put`, outside any transaction."""

    def put(self, key: str, path: Path) -> None:
        if not (target := self._root / key).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)

    def open(self, key: str) -> IO[bytes]:
        return (self._root / key).open("rb")

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def check(self) -> None:
        self._root.stat()


class Bucket:
    """Credentials and the server's address come from the usual AWS variables."""

    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")

    def place(self, key: str, scratch: Path) -> Path:
        return scratch / key.rpartition("/")[2]

    def bring(self, key: str, path: Path) -> None:
        with self._calling() as s3:
            s3.download_file(self._bucket, self._prefix + key, str(path))

    def send_ahead(self, key: str, path: Path) -> None:
        self.put(key, path)

    def put(self, key: str, path: Path) -> None:
        with suppress(FileNotFoundError), self._calling() as s3:
            s3.head_object(Bucket=self._bucket, Key=self._prefix + key)
            return
        with self._calling() as s3:
            s3.upload_file(str(path), self._bucket, self._prefix + key)

    def open(self, key: str) -> IO[bytes]:
        with self._calling() as s3:
            return s3.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]

    def delete(self, key: str) -> None:
        with self._calling() as s3:
            s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def check(self) -> None:
        with self._calling() as s3:
            s3.head_bucket(Bucket=self._bucket)

    @cached_property
    def _s3(self) -> Any:
        try:
            import boto3
            from botocore.config import Config
        except ImportError:
            raise SeepageError("SEEPAGE_BLOB_URL needs boto3. Install Seepage with the `s3` extra.") from None
        config = Config(connect_timeout=3, read_timeout=30, retries={"mode": "standard"}, max_pool_connections=50)
        return boto3.Session().client("s3", config=config)

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        """With a folder's errors, so that callers treat the two alike."""
        s3 = self._s3
        try:
            yield s3
        except Exception as error:
            code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
            raise (FileNotFoundError if code in ("404", "NoSuchKey") else OSError)(
                f"S3: {type(error).__name__}"
            ) from error
