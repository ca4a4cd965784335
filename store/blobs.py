"""Files stored by content hash. Each belongs to one project and counts its references."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from sqlalchemy import select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from store.settings import Settings
from store.tables import BlobRow
from store.volumes import Bucket, Folder

# Long enough for the maker of a scratch folder to have locked it.
SCRATCH_GRACE_SECONDS = 10
MOST_AT_ONCE = 200


@dataclass(frozen=True)
class Staged:
    """A file in a scratch folder, hashed and on disk, ready to become a blob."""

    path: Path
    sha256: str
    size: int

    @classmethod
    def of(cls, path: Path) -> Self:
        # A runner may have made the file, so a link to some other file is never followed.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            os.fsync(file.fileno())
            return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())


class Blobs:
    def __init__(self, settings: Settings) -> None:
        self._scratch = settings.data_dir / "scratch"
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        self.volume = Bucket(settings.blob_url) if settings.blob_url else Folder(settings.data_dir / "blobs")

    def open(self, project_id: int, sha256: str) -> IO[bytes]:
        return self.volume.open(key_of(project_id, sha256))

    def copy(self, project_id: int, sha256: str, path: Path) -> None:
        self.volume.bring(key_of(project_id, sha256), path)

    def expect(self, session: Session, project_id: int, staged: Staged) -> None:
        """A row with no reference, so that `collect` finds the file if the transaction that adds it never commits."""
        session.execute(
            _insert(session).values(project_id=project_id, sha256=staged.sha256, refs=0).on_conflict_do_nothing()
        )

    def add(self, session: Session, project_id: int, staged: Staged) -> None:
        """Take a reference. The row's lock keeps `collect` from removing the file before this commits."""
        row = _insert(session).values(project_id=project_id, sha256=staged.sha256, refs=1)
        session.execute(
            row.on_conflict_do_update(index_elements=["project_id", "sha256"], set_={"refs": BlobRow.refs + 1})
        )
        self.volume.put(key_of(project_id, staged.sha256), staged.path)

    def release(self, session: Session, project_id: int, sha256: str) -> None:
        """Drop a reference. The file stays until `collect`, so that a rollback loses nothing."""
        blob = update(BlobRow).where(BlobRow.project_id == project_id, BlobRow.sha256 == sha256)
        session.execute(blob.values(refs=BlobRow.refs - 1))

    def collect(self, session: Session) -> int:
        """Remove some blobs that nothing refers to, and return how many."""
        unused = select(BlobRow).where(BlobRow.refs <= 0).limit(MOST_AT_ONCE).with_for_update(skip_locked=True)
        rows = session.scalars(unused).all()
        for row in rows:
            session.delete(row)
            session.flush()
            self.volume.delete(key_of(row.project_id, row.sha256))
        return len(rows)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder beside the blobs that is removed afterwards, or by `sweep_scratch` after a crash."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            with _locked(folder):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep_scratch(self) -> None:
        for folder in self._scratch.iterdir():
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > SCRATCH_GRACE_SECONDS:
                    with _locked(folder):
                        shutil.rmtree(folder)


class Shelf:
    """A project's blobs as files for a runner. They are named in a transaction, and brought after it."""

    def __init__(self, blobs: Blobs, project_id: int, scratch: Path) -> None:
        self._volume, self._project_id, self._scratch = blobs.volume, project_id, scratch
        self._wanted: dict[str, Path] = {}

    def path(self, sha256: str) -> Path:
        key = key_of(self._project_id, sha256)
        return self._wanted.setdefault(key, self._volume.place(key, self._scratch))

    def fill(self) -> None:
        for key, path in self._wanted.items():
            self._volume.bring(key, path)


def key_of(project_id: int, sha256: str) -> str:
    return f"{project_id}/{sha256[:2]}/{sha256}"


def _insert(session: Session) -> postgresql.Insert | sqlite.Insert:
    return (postgresql.insert if session.get_bind().dialect.name == "postgresql" else sqlite.insert)(BlobRow)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
