"""Compiles kernels from source."""

import functools
from collections.abc import Sequence

from ._building.build import build
from ._building.sources import SourceCode, Sources, with_absolute_paths
from ._external.library import Library


def compile(
    source: SourceCode,
    *,
    language: str | None = None,
    flags: Sequence[str] = (),
    libraries: Sequence[str] = (),
) -> Library:
    """Compile and load a library of kernels.

    The compiler is `$CC`, `$CXX`, `$FC`, or for CUDA `$NVCC` or `$CUDACXX`. Builds are cached in
    `$JAXBIND_CACHE_DIR`, by default `~/.cache/jaxbind`, until a file that went into them changes.

    Args:
        source: The code as a string, the `pathlib.Path` of a file, or a list of paths.
        language: `"c"`, `"c++"`, `"fortran"` or `"cuda"`. By default a file's suffix tells, and a
            string is C.
        flags: Arguments for the compiler, one in each string. No shell reads them.
        libraries: Names to link, as in `["fftw3"]`, or the paths of library files. The path of a
            source file is built along with `source`.

    Returns:
        The library, whose kernels are its attributes.

    Raises:
        RuntimeError: The compiler or the linker failed. The message has its output.
        OSError: A file or the compiler is missing, or the cache cannot be written.

    Example:
        >>> negate = jaxbind.bind(jaxbind.native.compile(Path("kernels.c")).negate)
    """
    arguments = {"language": language, **with_absolute_paths(source, flags, libraries)}
    sources = Sources.of(**arguments)
    built = build(sources)
    remake = functools.partial(compile, **arguments)
    return Library(built.path, remake, built.inputs, prefers_links=bool(sources.libraries))
