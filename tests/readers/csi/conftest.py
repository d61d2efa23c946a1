import pytest

from neurosym_har.readers.csi import array_signals, matlab, read_csi
from tests.readers.csi.helpers import WRITERS


@pytest.fixture(scope="module")
def read_capture(tmp_path_factory):
    """Return a function that reads bytes as a file whose name does not indicate its format."""
    path = tmp_path_factory.mktemp("captures") / "capture é"

    def read_bytes(*parts, **read_options):
        path.write_bytes(b"".join(parts))
        return read_csi(path, **read_options)

    return read_bytes


@pytest.fixture
def save_arrays(tmp_path):
    def save(name="z.npz", **variables):
        WRITERS[name](tmp_path / name, variables)
        return tmp_path / name

    return save


@pytest.fixture
def small_memory_limits(monkeypatch):
    monkeypatch.setattr(array_signals, "MAX_IN_MEMORY_BYTES", 2**16)
    monkeypatch.setattr(array_signals, "CHUNK_BYTES", 2**16)
    monkeypatch.setattr(matlab, "MAX_BUFFER_BYTES", 2**16)


@pytest.fixture
def save_csv(tmp_path):
    def save(text):
        (tmp_path / "clip.csv").write_text(text)
        return tmp_path / "clip.csv"

    return save
