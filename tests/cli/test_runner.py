import errno
import subprocess
import sys
import warnings

import pytest

from neurosym_har.readers import inspection


@pytest.mark.parametrize(
    ("error", "expected_advice"),
    [(MemoryError(), "longer --stride"), (OSError(errno.ENOSPC, "Full"), "Free disk space")],
)
def test_resource_exhaustion_exits_with_advice(cli, monkeypatch, error, expected_advice):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(inspection, "describe_data", raise_error)
    assert expected_advice in cli("inspect", "any", "--json", status=2).json["error"]


def test_library_warnings_are_not_printed_as_notes(cli, latents, monkeypatch):
    def describe_with_warning(*arguments, **options):
        warnings.warn("from a library", SyntaxWarning, stacklevel=1)
        return describe_data(*arguments, **options)

    describe_data = inspection.describe_data
    monkeypatch.setattr(inspection, "describe_data", describe_with_warning)
    with pytest.warns(SyntaxWarning, match="from a library"):
        assert cli("inspect", latents, "--json").json["notes"] == []


def test_importing_problog_without_bytecode_prints_no_warning(tmp_path):
    script = "import neurosym_har as nh; nh.load_program('presence').activities"
    command = [sys.executable, "-X", f"pycache_prefix={tmp_path}", "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
