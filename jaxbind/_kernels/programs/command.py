"""A function that writes a program's input, runs it in a new folder, and reads its output."""

import copy
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.errors import ends_the_call
from ..._base.extras import require
from ..interrupts import InterruptWatch, shared_watch
from . import folders
from .running import Finished, run

PathName = str | os.PathLike[str]
Argv = Sequence[Any] | Callable[..., Sequence[Any]]


def command(
    argv: Argv,
    *,
    read: Callable[[Path, str], Any],
    write: Callable[..., object] | None = None,
    files: PathName | Iterable[PathName] = (),
) -> Callable[..., Any]:
    """Make a function of an executable, to pass to `bind`. It needs the extra `workers`.

    Each call gets a new temporary folder, in which the program runs. A status other than 0 fails
    the call. The folder is removed afterwards, except for that of an op's first failure.

    Args:
        argv: The program and its arguments, as a list of strings, paths and numbers. Or a function
            `argv(*args, **kwargs)` that returns one. No shell reads them. A relative path of the
            program counts from the present working directory, and a bare name is found on `PATH`.
        read: `read(folder, stdout)` returns the result. `folder` is a `pathlib.Path`, and `stdout`
            is what the program printed, as a string.
        write: `write(folder, *args, **kwargs)` makes the program's input there.
        files: Files and folders that are copied into each call's folder, before `write` runs.

    Returns:
        A function of the op's arguments. It may also be called as it is, or serve as a rule.

    Raises:
        FileNotFoundError: The program of a list, or one of the files, does not exist.
        PermissionError: The program is not executable.
        TypeError: `argv` is one string, or `read` or `write` is no function.
        ValueError: Two of the files have the same name.

    Example:
        >>> echo = jaxbind.command(lambda x: ["echo", 2 * x], read=lambda folder, text: float(text))
        >>> print(jaxbind.bind(echo)(1.5))
        3.0
    """
    require("psutil", "workers")  # or its lack would show only at the first Ctrl-C
    if not (callable(read) and (write is None or callable(write))):
        raise TypeError("jaxbind.command: read and write must be functions.")
    directory = os.getcwd()
    return Command(
        argv if callable(argv) else _as_text(argv, directory), directory, read, write, _found(files)
    )


class Command:
    """`directory` is where a relative path of the program counts from."""

    def __init__(
        self,
        argv: list[str] | Callable[..., Sequence[Any]],
        directory: str,
        read: Callable[[Path, str], Any],
        write: Callable[..., object] | None,
        files: Sequence[Path],
    ) -> None:
        self._argv, self._directory, self._files = argv, directory, files
        self._read, self._write, self._id = read, write, uuid.uuid4().hex[:8]
        self.__name__ = "command" if callable(argv) else os.path.basename(argv[0])

    def __repr__(self) -> str:
        return f"jaxbind.command({self._argv!r}, ...)"

    def for_new_op(self) -> "Command":
        """A copy, whose own first failure is kept."""
        copied = copy.copy(self)
        copied._id = uuid.uuid4().hex[:8]
        return copied

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with shared_watch(self._id) as interrupts:
            interrupts.raise_if_interrupted()
            return self._run(args, kwargs, interrupts)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], interrupts: InterruptWatch) -> Any:
        argv = self._argv
        if callable(argv):
            listed = argv(*args, **kwargs)
            try:
                argv = _as_text(listed, self._directory)
            except (OSError, TypeError, ValueError) as error:
                raise ends_the_call(error) from None
        folder, finished = folders.new_folder(), None
        try:
            self._copy_files(folder)
            if self._write:
                self._write(folder, *args, **kwargs)
            finished = run(argv, folder, interrupts)
            if not finished.status:
                return self._read(folder, finished.stdout)
        except Exception as error:
            if finished:
                error.add_note(f"{argv[0]} {finished.how_it_ended()}. {finished.end_of_output()}")
            if not hasattr(error, "_ends_the_call"):
                error.add_note(self._keep(folder, finished))
            raise
        else:
            raise ChildProcessError(
                f"{argv[0]} {finished.how_it_ended()}.\n{finished.end_of_output()}\n"
                + self._keep(folder, finished)
            )
        finally:
            folders.remove(folder)

    def _copy_files(self, folder: Path) -> None:
        try:
            for file in self._files:
                folders.copy_into(folder, file)
        except OSError as error:  # a full disk, or a cluster's machine that lacks the file
            raise ends_the_call(error) from None

    def _keep(self, folder: Path, finished: Finished | None) -> str:
        """Returns the sentence that names the folder of the first failure."""
        name = re.sub(r"[^\w.-]", "_", self.__name__, flags=re.ASCII)[:50]
        kept, is_first = folders.keep_if_first(folder, f"jaxbind-failed-{name}-{self._id}")
        if not is_first:
            return f"Another call has failed before this one, and its folder is kept: {kept}"
        if finished:
            (kept / "jaxbind.stdout").write_text(finished.stdout, "utf-8")
            (kept / "jaxbind.stderr").write_text(finished.stderr, "utf-8")
        return f"Its folder is kept: {kept}"


def _as_text(argv: object, directory: str) -> list[str]:
    if not (isinstance(argv, list | tuple) and argv):
        raise TypeError(
            f"jaxbind.command: argv must be a list such as ['./model', 'input.txt'], not {argv!r}. "
            "No shell is involved. To use one, pass ['sh', '-c', line]."
        )
    program, *arguments = map(_argument, argv)
    return [_located(program, directory), *arguments]


def _argument(value: Any) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        if "\0" in (text := os.fsdecode(value)):
            raise ValueError(f"jaxbind.command: no argument can hold a NUL, as {text!r} does.")
        return text
    is_number = isinstance(value, int | float | np.number | np.ndarray) and not np.ndim(value)
    if not is_number or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(
            f"jaxbind.command: argv may hold strings, paths and real numbers, not {value!r}. For "
            "the elements of an array, write [program, *array]."
        )
    return repr(np.asarray(value).item())  # with all its digits


def _located(program: str, directory: str) -> str:
    """Links are not resolved, since a program may act on the name by which it is called."""
    path = os.path.join(directory, program)
    # `Path("./model")` loses its dot, so a bare name that is not on PATH is tried here as well.
    found = None if os.sep in program else shutil.which(program)
    if found := found or shutil.which(path):
        return str(Path(directory, found))
    if os.path.isfile(path):
        raise PermissionError(f"jaxbind.command: {path} is not executable. Run chmod +x on it.")
    where = f"in {directory}" if os.sep in program else f"on PATH or in {directory}"
    where = "on this machine" if os.path.isabs(program) else where
    raise FileNotFoundError(
        f"jaxbind.command: there is no program {program!r} {where}. Give its path as the first "
        "item of the list, and each argument as an item of its own."
    )


def _found(files: PathName | Iterable[PathName]) -> list[Path]:
    listed = [files] if isinstance(files, str | os.PathLike) else files
    by_name: dict[str, Path] = {}
    for path in (Path(os.path.abspath(file)) for file in listed):
        if not path.exists():
            raise FileNotFoundError(f"jaxbind.command: {path}, one of its files, does not exist.")
        if Path(folders.name_prefix()).resolve().is_relative_to(path.resolve()):
            raise ValueError(
                f"jaxbind.command: {path} holds the temporary folder, so it cannot be copied into "
                "that. List the files that the program needs."
            )
        if by_name.setdefault(path.name, path) != path:
            raise ValueError(
                f"jaxbind.command: {by_name[path.name]} and {path} would be the same file in a "
                "call's folder. Rename one, or list the folder that holds it."
            )
    return list(by_name.values())
