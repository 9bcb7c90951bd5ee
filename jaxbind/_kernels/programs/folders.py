"""The temporary folder in which one call of a program runs."""

import glob
import os
import shutil
import stat
import tempfile
import uuid
from pathlib import Path

_SESSION = uuid.uuid4().hex[:8]  # process ids repeat among machines that share a temporary folder
# In jaxbind's own workers this is the parent's `name_prefix()`. A worker that is killed cannot
# remove its folders, so the parent must be able to find them.
parents_prefix: str | None = None


def name_prefix() -> str:
    return parents_prefix or os.path.join(tempfile.gettempdir(), f"jaxbind-{_SESSION}")


def new_folder() -> Path:
    folder = Path(f"{name_prefix()}-{os.getpid()}-{os.urandom(6).hex()}")
    folder.mkdir(0o700)
    return folder


def copy_into(folder: Path, source: Path) -> None:
    """The copy is writable even if the original is not, and has no links through which to write."""
    target = folder / source.name
    if source.is_dir():
        target.mkdir()
        for each in source.iterdir():
            copy_into(target, each)
    else:
        shutil.copyfile(source, target)
        target.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IWUSR)


def remove(folder: Path | str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def remove_those_of(worker_pid: int) -> None:
    for folder in glob.glob(f"{glob.escape(name_prefix())}-{worker_pid}-*"):
        remove(folder)


def keep_if_first(folder: Path, name: str) -> tuple[Path, bool]:
    """Renames it, unless a folder has that name. Returns the path, and whether it is this one's."""
    kept = folder.with_name(name)
    try:
        kept.mkdir(0o700)  # of several processes that fail at once, only one can do this
    except FileExistsError:
        return kept, False
    folder.replace(kept)
    return kept, True
