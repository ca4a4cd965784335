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
from typing import Self

from sqlalchemy import delete, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from store.tables import BlobRow

# Long enough for the maker of a scratch folder to have locked it.
SCRATCH_GRACE_SECONDS = 10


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
    def __init__(self, data_dir: Path) -> None:
        self._root, self._scratch = data_dir / "blobs", data_dir / "scratch"
        for folder in (self._root, self._scratch):
            folder.mkdir(mode=0o700, exist_ok=True)

    def path(self, project_id: int, sha256: str) -> Path:
        return self._root / str(project_id) / sha256[:2] / sha256

    def add(self, session: Session, project_id: int, staged: Staged) -> None:
        """Take a reference. The row's lock keeps `collect` from removing the file before this commits."""
        insert = postgresql.insert if session.get_bind().dialect.name == "postgresql" else sqlite.insert
        row = insert(BlobRow).values(project_id=project_id, sha256=staged.sha256, refs=1)
        session.execute(
            row.on_conflict_do_update(index_elements=["project_id", "sha256"], set_={"refs": BlobRow.refs + 1})
        )
        path = self.path(project_id, staged.sha256)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            staged.path.replace(path)

    def release(self, session: Session, project_id: int, sha256: str) -> None:
        """Drop a reference. The file stays until `collect`, so that a rollback loses nothing."""
        blob = update(BlobRow).where(BlobRow.project_id == project_id, BlobRow.sha256 == sha256)
        session.execute(blob.values(refs=BlobRow.refs - 1))

    def collect(self, session: Session) -> None:
        unused = delete(BlobRow).where(BlobRow.refs <= 0).returning(BlobRow.project_id, BlobRow.sha256)
        for project_id, sha256 in session.execute(unused).all():
            self.path(project_id, sha256).unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder beside the blobs that is removed afterwards, or by `sweep_scratch` after a crash."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        with _locked(folder):
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def sweep_scratch(self) -> None:
        for folder in self._scratch.iterdir():
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > SCRATCH_GRACE_SECONDS:
                    with _locked(folder):
                        shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
