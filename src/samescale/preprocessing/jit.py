"""Compiling Numba kernels, with an on-disk cache and one log message."""

import logging
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event

from samescale.runtime.warning_log import NOTICE


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, without the GIL. Sums keep their order, so results do not vary by machine."""
    return _compile(function, set())


def compile_fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a faster kernel that may vectorise sums. The last digits then depend on the CPU, as NumPy's do."""
    return _compile(function, {"reassoc", "contract"})


def _compile[Function: Callable[..., Any]](function: Function, fastmath_flags: set[str]) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath_flags)(function)
    try:
        compiled.enable_caching()  # Beside the source or, for a read-only installation, in the user's cache.
    except RuntimeError:
        _CompilationLogger.cache_hint = "No cache directory is writable: set NUMBA_CACHE_DIR to one."
    return cast(Function, compiled)


class _CompilationLogger(event.Listener):
    cache_hint = "This happens once."
    has_logged = False

    def on_start(self, compilation: Any) -> None:
        is_own_kernel = compilation.data["dispatcher"].py_func.__module__.startswith("samescale.")
        if is_own_kernel and not self.has_logged:
            self.has_logged = True
            logging.getLogger("samescale").log(NOTICE, "Compiling for this machine, a few seconds. %s", self.cache_hint)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
