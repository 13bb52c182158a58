from tests.replicas.conftest import mode  # noqa: F401
