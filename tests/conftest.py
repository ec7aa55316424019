import os

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def docker_engine():
    import docker

    try:
        client = docker.from_env()
        client.ping()
    except Exception as error:
        refuse = pytest.fail if os.environ.get("KERNELGYM_REQUIRE_DOCKER") == "1" else pytest.skip
        refuse(f"needs a Docker engine: {error}")
    yield client
    client.close()


@pytest.fixture(scope="session")
def gym():
    from kernelgym import Gym

    with Gym(sandbox="local", workers=1) as warm:
        yield warm
