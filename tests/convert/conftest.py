from tests.api.conftest import server  # noqa: F401
