import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the commands that they start, out of the user's cache."""
    os.environ["ASRKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
