import os
from pathlib import Path

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
# For a longer hunt: pytest --hypothesis-profile=thorough
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1500)
settings.load_profile("seeded")


class PassedTests:
    """Leaves out the tests that a file lists, and adds to it those that pass."""

    def __init__(self, path):
        self.path = path

    def pytest_collection_modifyitems(self, config, items):
        passed = set(self.path.read_text("utf-8").split("\n")) if self.path.exists() else set()
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]

    def pytest_terminal_summary(self, terminalreporter, config):
        if not hasattr(config, "workerinput"):  # With xdist, the controller has all the reports.
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(f"{r.nodeid}\n" for r in terminalreporter.getreports("passed"))


def pytest_configure(config):
    if path := os.environ.get("IRIMPORT_PASSED_TESTS"):
        config.pluginmanager.register(PassedTests(Path(path).resolve()))
