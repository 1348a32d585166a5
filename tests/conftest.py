import os

import pytest

# Ray reads these when it is first imported, by whichever test. Without the first, it finds its own
# address by opening a socket toward a public DNS server, and may never join the tests' cluster.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """What the tests train on is not trusted outside them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIDREAMER_STATE", str(tmp_path_factory.mktemp("state")))
        yield
