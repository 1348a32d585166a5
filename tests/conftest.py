import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """What the tests train on is not trusted outside them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIDREAMER_STATE", str(tmp_path_factory.mktemp("state")))
        yield
