import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosym_har as nh
from neurosym_har.model import storage
from neurosym_har.support import archive


@pytest.fixture(scope="module")
def path(latents, tmp_path_factory):
    model = nh.train("presence", nh.make_windows(nh.read_recordings(latents))[::50], epochs=1)
    model.save(path := tmp_path_factory.mktemp("loading") / "model.nhar")
    return path


@given(fraction=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), is_truncated=st.booleans())
def test_flipped_bit_or_truncation_raises_input_error(path, fraction, bit, is_truncated):
    content = bytearray(path.read_bytes())
    offset = int(fraction * len(content))
    content[offset] ^= 1 << bit
    (damaged_path := path.with_name("damaged.nhar")).write_bytes(
        content[:offset] if is_truncated else content
    )
    with pytest.raises(nh.InputError, match=r"damaged\.nhar: "):
        nh.load_model(damaged_path)


def test_newer_format_version_asks_for_an_upgrade(path, monkeypatch):
    monkeypatch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION - 1)
    with pytest.raises(nh.InputError, match="Upgrade"):
        nh.load_model(path)


@pytest.mark.parametrize("name", ["history", "feature_range.radius", "heads.weight0"])
def test_missing_entry_raises_input_error_that_names_it(path, tmp_path, name):
    header, tensors = archive.read_archive(path, "model")
    del (header if name in header else tensors)[name]
    archive.write_archive(tmp_path / "incomplete.nhar", "model", header, tensors)
    with pytest.raises(nh.InputError, match=rf"incomplete\.nhar: .*{name.removeprefix('heads.')}"):
        nh.load_model(tmp_path / "incomplete.nhar")


@pytest.mark.parametrize("error_type", [KeyError, TypeError, ValueError, RuntimeError])
def test_internal_error_is_not_reported_as_a_damaged_file(path, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("bug")

    monkeypatch.setattr(storage, "restore_backbone", raise_error)
    with pytest.raises(error_type) as raised:
        nh.load_model(path)
    assert not isinstance(raised.value, nh.InputError)
