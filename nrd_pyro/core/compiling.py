"""Numba's settings and cache for every kernel, and a word to the user while one compiles."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numba
from numba import extending
from numba.core import caching, ccallback, codegen, event, sigutils

# Its functions take a typing context first, which their callers do not pass.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_CONFIG: Any = numba.config
CAN_COMPILE = not _CONFIG.DISABLE_JIT
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
_PACKAGE = Path(__file__).parents[1]
_DEFINES_A_KERNEL = re.compile(rb"@compiled|@inlined|@intrinsic|def kernel")
_IMPORTS = re.compile(r"^from nrd_pyro\.([\w.]+) import (\w*)", re.MULTILINE)


def target_features() -> str:
    """The processor features that Numba compiles for, which need not be this machine's."""
    if _CONFIG.CPU_FEATURES is not None:
        return str(_CONFIG.CPU_FEATURES)
    return str(codegen.get_host_cpu_features())


@cache
def sources_digest(package: Path = _PACKAGE) -> str:
    """A digest of every file that holds a kernel, and of all that those import.

    One kernel is compiled into another, and so is any constant that it reads.
    """
    sources = {path: path.read_bytes() for path in package.rglob("*.py")}
    waiting = [path for path, source in sources.items() if _DEFINES_A_KERNEL.search(source)]
    reached = set()
    while waiting:
        reached.add(path := waiting.pop())
        for module, name in _IMPORTS.findall(sources[path].decode()):
            stem = package.joinpath(*module.split("."))
            waiting += {stem.with_suffix(".py"), stem / f"{name}.py"} & sources.keys() - reached
    return hashlib.sha256(b"".join(sources[path] for path in sorted(reached))).hexdigest()


class _DataFirst(caching.IndexDataCacheFile):
    """Numba writes its index first, which after a failed write names the old version's code."""

    def save(self, key: Any, data: Any) -> None:
        names = self._load_index()
        unused = (name for name in map(self._data_name, count(1)) if name not in names.values())
        names[key] = names.get(key) or next(unused)
        self._save_data(names[key], data)
        self._save_index(names)


class _KernelCache(caching.FunctionCache):
    """Numba's own key has the target processor, but only the kernel's own file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _DataFirst(self._cache_path, self._impl.filename_base, stamp)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), sources_digest()

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full disk costs only the next process's compilation.
        with suppress(OSError):
            super().save_overload(sig, data)


class _Announcer(event.Listener):
    """Numba raises this event for a real compilation, and not for a load from its cache."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("nrd_pyro"):
            self.said = True
            print(
                "note: Compiling nrd_pyro's kernels, for up to a minute. They are kept for later.",
                file=sys.stderr,
            )

    def on_end(self, event: Any) -> None:
        """One note covers all the kernels."""


event.register("numba:compile", _Announcer())


def _with_cache(kernel: Any, function: Callable[..., Any]) -> Any:
    # Numba raises this if it can write neither beside the source nor in the user's cache folder.
    with suppress(RuntimeError):
        kernel._cache = _KernelCache(function)
    return kernel


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile at the first call, to run free of the interpreter's lock."""
    if not CAN_COMPILE:
        return function
    # A kernel that was called, and not inlined, would round otherwise once it came from the cache.
    options = _OPTIONS | {"forceinline": True, "nogil": True, "no_cfunc_wrapper": True} | options
    return _with_cache(numba.njit(**options)(function), function)


def compiled_inner(function: Callable[..., Any]) -> Any:
    """`compiled`, for an inner loop that makes no array. It then counts no references to any."""
    return compiled(function, _nrt=False)


def compiled_with_nan(function: Callable[..., Any]) -> Any:
    """`compiled`, for a kernel that must notice when a number is not finite."""
    return compiled(function, fastmath={"reassoc", "contract", "arcp", "nsz"})


def inlined(function: Callable[..., Any]) -> Any:
    """Compile as a part of each kernel that calls it."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def compiled_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, for other kernels to call through the result's `address`."""
    callback = ccallback.CFunc(
        function, sigutils.normalize_signature(signature), {}, dict(_OPTIONS)
    )
    _with_cache(callback, function).compile()
    return callback
