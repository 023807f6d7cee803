"""Keep a fit away from the caller's global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pyro
import scipy.linalg  # noqa: F401  (the kernels' BLAS must be loaded before its threads are limited)
import torch
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from threadpoolctl import ThreadpoolController

# Pyro's parameter store and its handler stack are global, so fits in threads take turns.
_LOCK = threading.RLock()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Every sum runs in one order, whatever the machine or the number of workers."""
    with _LOCK:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with _thread_pools().limit(limits=1, user_api="blas"):
                yield
        finally:
            torch.set_num_threads(threads)


@contextmanager
def own_store() -> Iterator[None]:
    """An empty parameter store, and none of the caller's handlers."""
    with _LOCK, pyro.get_param_store().scope(), pyro.poutine.block():
        yield


@contextmanager
def isolated() -> Iterator[None]:
    """With gradients on, too, whatever the caller's mode."""
    with own_store(), one_thread(), torch.inference_mode(False):
        yield


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Pyro draws from torch's global generators, which are put back as they were."""
    device = torch.device(device)
    devices = [device] if device.type == "cuda" else []
    with _LOCK, torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def check_handlers() -> None:
    """Refuse a Pyro handler that a fast path, which never runs the model, would ignore."""
    for handler in reversed(_PYRO_STACK):
        if isinstance(handler, BlockMessenger):
            break
        if not isinstance(handler, TraceMessenger):
            raise TypeError(
                f"The closed form cannot see a {type(handler).__name__}. "
                "Use pyro.infer.Trace_ELBO with a stock optimiser, or NUTS."
            )
