"""Node Relevance Determination: the smallest neural network that a table supports."""

import lazy_loader

__version__ = "0.2.0"

# The names are in __init__.pyi, where type checkers and editors read them. They load on first use,
# so that `nrd --help` and `read_table` do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
