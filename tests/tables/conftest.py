import warnings

import pytest

from nrd_pyro import read_table


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return read_table(tmp_path / "t.csv", **options), " ".join(
                str(w.message) for w in caught
            )

    return read_text
