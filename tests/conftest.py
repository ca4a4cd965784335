import os

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="Where the tests of attacks/ compute.")


def pytest_configure(config):
    os.environ["TESTED_DEVICE"] = config.getoption("device")


def pytest_collection_modifyitems(items):
    """The slow files go first, so that neither process is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "service")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything that the tests need, so there a skip hides a broken set-up."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
