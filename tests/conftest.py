"""Tests marked `slow` run only with `--slow`, as in `make test-all`."""

from autograd_lab.dtypes import packed


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--pack-all",
        action="store_true",
        help="pack even small narrow values, to find code that takes them for NumPy arrays",
    )


def pytest_configure(config):
    if config.getoption("--pack-all"):
        packed.LARGE = 1


def pytest_collection_modifyitems(config, items):
    if config.getoption("--slow") or "slow" in config.getoption("markexpr"):
        return
    slow = [item for item in items if item.get_closest_marker("slow")]
    items[:] = [item for item in items if not item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
