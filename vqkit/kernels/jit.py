"""The one place for JIT options."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numba.extending
import numpy as np
from numba.core import config, event

from vqkit.kernels.target import target_features

Function = TypeVar("Function", bound=Callable[..., Any])

FEATURES = target_features()  # before the first kernel, which would fix the target

# Not "nnan" or "ninf": kernels detect bad values and start minima at infinity.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

unsigned = cast(Callable[[Any], int], np.uint32)
"""For an index: numba then skips its check for a negative one, which stops loops vectorizing."""

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_SOURCE_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:10]


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Says once that the wait is for the compiler."""

    said = False

    def on_start(self, compiling: Any) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__qualname__.endswith(
            _SOURCE_DIGEST
        ):
            self.said = True
            logging.getLogger("vqkit").warning(
                "vqkit is compiling kernels for this processor. It keeps them for next time."
            )

    def on_end(self, compiling: Any) -> None:
        pass


class _JitSwitch(event.Listener):  # type: ignore[misc]
    """Lifts NUMBA_DISABLE_JIT while a kernel compiles. Kernels have no form in plain Python."""

    def __init__(self) -> None:
        self._before: list[int] = []  # numba's lock lets one thread compile at a time

    def on_start(self, compiling: Any) -> None:
        self._before.append(config.DISABLE_JIT)
        config.DISABLE_JIT = 0

    def on_end(self, compiling: Any) -> None:
        config.DISABLE_JIT = self._before.pop()


event.register("numba:compile", _CompileNotice())
if config.DISABLE_JIT:
    event.register("numba:compile", _JitSwitch())


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """numba's `njit`, also under NUMBA_DISABLE_JIT, which stays in force for users' own code."""
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        return numba.njit(
            fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True, **options
        )(function)
    finally:
        config.DISABLE_JIT = disabled


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL, and cache it on disk."""
    # numba's cache misses edits to a callee in another file. It names its files after the
    # function, so a digest of this package in the name retires them.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    compiled = _compiled(function, nogil=True)
    # This fails where neither the package's folder nor the user's is writable.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It can't allocate, so it counts no references."""
    return cast(
        Function, _compiled(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)
    )


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, with a type. Kernels call the result without the first argument."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
