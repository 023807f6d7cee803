import numba
import pytest

from nrd_pyro.core.compiling import _DataFirst


def test_a_failed_write_does_not_revive_the_old_kernel(tmp_path, monkeypatch):
    def full_disk(*given):
        raise OSError(28, "No space left on device")

    _DataFirst(str(tmp_path), "kernel", "old source").save("key", "old code")
    upgraded = _DataFirst(str(tmp_path), "kernel", "new source")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(numba.core.caching.IndexDataCacheFile, "_save_data", full_disk)
        upgraded.save("key", "new code")
    assert upgraded.load("key") is None
    upgraded.save("key", "new code")
    assert upgraded.load("key") == "new code"
