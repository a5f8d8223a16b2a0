import pytest


@pytest.fixture(autouse=True)
def _every_kernel_compiles(caplog, two_threads):
    """Otherwise these tests would compare torch with itself."""
    yield
    assert not [
        record.message for record in caplog.get_records("call") if "did not compile" in record.message
    ]
