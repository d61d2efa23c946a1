import pytest
import torch

from neurosym_har.errors import InputError
from neurosym_har.optimisation import ProcessGroup
from tests.optimisation.helpers import run_two_processes

JOIN_TWICE_SCRIPT = """
import time, torch
from neurosym_har.optimisation import ProcessGroup
time.sleep(ProcessGroup.from_environment(torch.device("cpu")).rank == 0)
group = ProcessGroup.from_environment(torch.device("cpu"))
assert group.world_size == 2 and group.broadcast_value(group.rank + 7) == 7
"""


@pytest.mark.end_to_end
def test_second_join_reuses_process_group():
    run_two_processes(lambda _: ["-c", JOIN_TWICE_SCRIPT])


def test_more_processes_than_gpus_raises_input_error(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", str(torch.cuda.device_count()))
    with pytest.raises(InputError, match="nproc-per-node"):
        ProcessGroup.from_environment(torch.device("cuda"))
