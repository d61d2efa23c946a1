import numpy as np
import pytest

import neurosym_har as nh
from neurosym_har.shell import Workbench
from tests.shell.presence_data import ACTIVITIES, RULES, RUNNING_SECONDS


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    class_indices_by_file = {name: [index] * 60 for index, name in enumerate(ACTIVITIES)}
    class_indices_by_file["mixed"] = [int(second in RUNNING_SECONDS) for second in range(60)]
    for name, class_indices in class_indices_by_file.items():
        np.save(
            directory / f"{name}.npy",
            (np.eye(5)[class_indices] + rng.normal(0, 0.02, (60, 5))).astype("float32"),
        )
    rows = [
        f"{name}.npy,{name if name in ACTIVITIES else ''},1,2,{'Lab A' if index < 2 else 'hall'},{index}"
        for index, name in enumerate(class_indices_by_file)
    ]
    (directory / "data.csv").write_text("\n".join(["latents,activity,rate_hz,window_s,room,take", *rows]))
    windows = nh.make_windows(nh.read_recordings(directory / "data.csv"))
    training = windows[(windows.start_s < 40) & (windows.labels != "")]
    model = nh.train(nh.load_program("presence"), training, epochs=40, batch_size=50, learning_rate=0.02)
    model.save(directory / "model")
    return directory


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.pl").write_text(RULES)
    return tmp_path / "rules.pl"


@pytest.fixture
def workbench(data_directory, rules):
    return Workbench(
        data_directory / "model",
        data_directory / "data.csv",
        rules,
        corrections=rules.parent / "corrections.csv",
    )
