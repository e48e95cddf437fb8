"""Files that a crash or a full disk leaves whole, either as they were or as they should be."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from clickmask.errors import ClickmaskError, UnavailableError

FORMAT = 1


class Stored(BaseModel):
    format: int = FORMAT


def write_file(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise _unwritable(file, error) from error
    finally:
        draft.unlink(missing_ok=True)


def write_record(file: Path, record: Stored) -> None:
    write_file(file, record.model_dump_json(indent=1).encode())


def read_record[Record: Stored](file: Path, kind: type[Record]) -> Record | None:
    try:
        content = file.read_bytes()
        if Stored.model_validate_json(content).format > FORMAT:
            raise ClickmaskError(f"{file} is from a newer release of clickmask. Upgrade this one.")
        return kind.model_validate_json(content)
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        raise ClickmaskError(f"{file} is damaged or unreadable. Restore it from a backup.") from error


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Waits until no other process holds the lock. It ends with its holder."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        stream = file.open("a")
    except OSError as error:
        raise _unwritable(file, error) from error
    with stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


def _unwritable(file: Path, error: OSError) -> UnavailableError:
    return UnavailableError(f"Cannot write {file}: {error.strerror}. Check its disk and its permissions.")
