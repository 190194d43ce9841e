"""Replace a file so that a reader, or a crash, sees the old one or the new one."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def replace(path: Path, data: bytes, *, keep_access: bool = False) -> None:
    """The new file has mode 0600, or with `keep_access` the old one's mode and owner."""
    path = path.resolve()  # A link stays a link.
    descriptor, temporary = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if keep_access:
            with suppress(PermissionError, AttributeError):
                os.chown(temporary, (old := path.stat()).st_uid, old.st_gid)
            os.chmod(temporary, stat.S_IMODE(path.stat().st_mode))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
