"""So that a formula is written once, for NumPy's arrays and torch's tensors alike."""

import sys
from typing import Any

import numpy as np
import scipy.special

# An array or a tensor. Naming torch here would load it for a mere look at a table.
Array = Any


def namespace(values: Array) -> Any:
    """The module whose functions take these values."""
    return sys.modules["torch"] if hasattr(values, "new_tensor") else np


def like(values: Array, numbers: Any) -> Array:
    """The numbers, in an array of the same kind as `values`, and on its device."""
    return values.new_tensor(numbers) if hasattr(values, "new_tensor") else np.array(numbers, float)


def special(values: Array) -> Any:
    """The module whose `digamma` and `gammaln` take these values."""
    return sys.modules["torch"].special if hasattr(values, "new_tensor") else scipy.special


def with_last(values: Array, last: float) -> Array:
    """With one more value at the end of the last axis."""
    if hasattr(values, "new_tensor"):
        return sys.modules["torch"].nn.functional.pad(values, (0, 1), value=last)
    return np.concatenate([values, np.full((*values.shape[:-1], 1), last)], -1)


def as_array(tensor: Any) -> np.ndarray:
    return tensor.numpy(force=True)  # type: ignore[no-any-return]
