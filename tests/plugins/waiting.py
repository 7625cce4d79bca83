import time

import pytest


@pytest.fixture(scope="session")
def eventually():
    """Asks until the answer is true, and returns it."""

    def ask(question):
        deadline = time.monotonic() + 90
        while not (answer := question()):
            assert time.monotonic() < deadline, "it never became true"
            time.sleep(0.02)
        return answer

    return ask
