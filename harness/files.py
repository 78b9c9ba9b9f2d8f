"""Writing a file so that no reader ever meets half of it."""

import secrets
from contextlib import suppress
from pathlib import Path

from goldref.errors import UsageError


def write_whole(path: Path, content: bytes) -> None:
    """An interrupted write leaves the earlier file as it was."""
    target = path.resolve()  # A link stays a link.
    partial = target.parent / f".goldref-{secrets.token_hex(8)}.partial"
    try:
        if target.exists() and not target.is_file():
            raise UsageError(f"cannot write {path}: it is not a regular file")
        partial.write_bytes(content)
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
