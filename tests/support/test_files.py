import signal
import subprocess
import sys

import pytest

from neurosym_har.support.files import write_atomically
from neurosym_har.support.outputs import write_text

STALLED_WRITER = """
import sys
from neurosym_har.support.files import write_atomically
with write_atomically(sys.argv[1]) as temporary_path:
    temporary_path.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(("signal_number", "leftover_count"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)])
def test_temporary_file_of_terminated_process_is_removed(tmp_path, signal_number, leftover_count):
    command = [sys.executable, "-c", STALLED_WRITER, tmp_path / "stalled.txt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_text("one", tmp_path / "other.txt", "note")
        assert len(list(tmp_path.glob(".*"))) == 1, "the temporary file of a running process must be kept"
        writer.send_signal(signal_number)
        writer.wait()
    assert len(list(tmp_path.glob(".*"))) == leftover_count
    with write_atomically(tmp_path / "other.txt") as temporary_path:
        temporary_path.write_text("two")
    assert [path.name for path in tmp_path.iterdir()] == ["other.txt"]
