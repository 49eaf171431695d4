import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def shared_ray():
    """One local Ray for a module's searches, which use a Ray that is already there."""
    from tunerl.execution.local_ray import local_ray

    with local_ray(cpus=2) as started:
        yield started
