from pathlib import Path

import pytest

CANDIDATES = Path(__file__).parent.parent / "corpus" / "candidates"


@pytest.fixture(scope="session")
def right():
    return (CANDIDATES / "relu__masked_flat.py").read_text()


@pytest.fixture(scope="session")
def wrong():
    return (CANDIDATES / "relu__positive_inputs_only.py").read_text()
