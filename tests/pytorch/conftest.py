"""The tests here import PyTorch, so they are collected only where it is installed and `-m torch` asks for them."""

import importlib.util
import re

import pytest


def pytest_ignore_collect(config):
    is_selected = re.search(r"(?<!not )\btorch\b", config.option.markexpr)
    return None if is_selected and importlib.util.find_spec("torch") else True


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.torch)
