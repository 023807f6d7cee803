"""The data that ships with the package."""

from pathlib import Path

import pandas as pd


def sunspots() -> pd.DataFrame:
    """Yearly sunspot numbers, 1700-2008: Zurich Observatory and SIDC, by way of statsmodels."""
    return pd.read_csv(Path(__file__).parent / "data" / "sunspots.csv")
