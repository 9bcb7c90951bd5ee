import pytest


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXBIND_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
