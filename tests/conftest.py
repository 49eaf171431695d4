import gc
from contextlib import closing

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# As in the command: at its usual pace, the collector spends much of the time walking through torch and Ray.
gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module")
def shared_ray():
    """One local Ray for a module's searches, which use a Ray that is already there."""
    from tunerl.execution.local_ray import LocalHead

    # With the preload a worker starts sooner. The cluster's tests have workers without it.
    head = LocalHead(cpus=2, gpus=0, dashboard=False, preload="tunerl.execution.preload")
    with closing(head), head.joined() as started:
        yield started
