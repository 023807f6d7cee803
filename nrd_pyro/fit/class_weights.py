"""Weights for the classes, as scikit-learn takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.errors import listed


def class_factors(sample: Sample, classes: np.ndarray | None, asked: Any) -> np.ndarray | None:
    """What multiplies each class's rows. They then add up to Kish's effective number of rows."""
    if asked is None or classes is None:
        return None
    counts = np.bincount(sample.values[:, 0].astype(int), sample.weight, len(classes))
    if isinstance(asked, Mapping):
        unknown = [name for name in asked if name not in classes.tolist()]
        # A fold may lack a class. Beside one that has no weight, it is more likely misspelt.
        if unknown and not all(name in asked for name in classes.tolist()):
            raise ValueError(
                f"class_weight names {unknown[0]!r}, but the classes are "
                f"{listed(map(repr, classes.tolist()))}"
            )
        factors = np.array([asked.get(name, 1.0) for name in classes.tolist()], float)
    elif isinstance(asked, str) and asked == "balanced":
        factors = 1 / counts.clip(min=1e-12)
    else:
        raise ValueError(f'class_weight must be "balanced" or a dict, not {asked!r}')
    if not (np.isfinite(factors) & (factors > 0)).all():
        raise ValueError(f"Each class_weight must be a positive number, not as in {asked!r}")
    return np.asarray(factors * (counts @ factors) / (counts @ factors**2))


def class_weighted(sample: Sample, factors: Sequence[float] | np.ndarray | None) -> Sample:
    if factors is None:
        return sample
    return sample._replace(
        weight=sample.weight * np.asarray(factors)[sample.values[:, 0].astype(int)]
    )


def weighting_notice(factors: np.ndarray, classes: tuple[str, ...]) -> str:
    pairs = zip(classes, factors / factors.min(), strict=True)
    weights = listed((f"{name} ×{factor:.3g}" for name, factor in pairs), 12)
    return (
        f"The classes are weighted ({weights}). Probabilities, effects and scores are for a "
        "population that is weighted so."
    )
