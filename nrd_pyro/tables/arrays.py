"""So that a formula is written once, for NumPy's arrays and torch's tensors alike."""

import sys
from typing import Any

import numpy as np

# An array or a tensor. Naming torch here would load it for a mere look at a table.
Array = Any


def namespace(values: Array) -> Any:
    """The module whose functions take these values."""
    return sys.modules["torch"] if hasattr(values, "new_tensor") else np


def like(values: Array, numbers: Any) -> Array:
    """The numbers, in an array of the same kind as `values`, and on its device."""
    return values.new_tensor(numbers) if hasattr(values, "new_tensor") else np.array(numbers, float)
