import pytest
from pytorch import harness


def pytest_configure(config):
    config.addinivalue_line("markers", "every_torch: quick, and run on the oldest torch too")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def _end_ranks():
    yield
    harness.end_pools()
