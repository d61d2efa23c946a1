import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEEL_PREFIXES = {"neurosym_har": "", "programs": "neurosym_har/", "knowledge": "neurosym_har/"}


def test_wheel_is_complete_and_importable_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in WHEEL_PREFIXES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {
        prefix + file.relative_to(source).as_posix()
        for name, prefix in WHEEL_PREFIXES.items()
        for file in (source / name).rglob("*")
        if file.is_file()
    }
    for name in "setup.cfg", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    build_command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build_command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)
    script = "import neurosym_har as nh; print(nh.load_program('deepprobhar').activities, nh.__path__)"
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=site, capture_output=True, text=True, check=True
    )
    assert "wave" in process.stdout and str(ROOT) not in process.stdout
