import importlib

import pytest


def test_sibling_directories_are_not_subpackages():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("neurosym_har.benchmarks")
