"""The trainable and its search space, for a Tuner of the user's own."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tunerl.api.preparing import prepare
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.spacefile.loading import SpaceFile, SpecSource, load_spec
from tunerl.spacefile.validation import refuse_seeds
from tunerl.spec.experiment import Experiment
from tunerl.spec.model import Spec

if TYPE_CHECKING:
    from ray.tune import Trainable
    from ray.tune.search.sample import Domain

_log = logging.getLogger(__name__)


def trainable(space: SpecSource, *, overrides: Iterable[str] = ()) -> "type[Trainable]":
    """The Tune trainable that `search` uses, for this space. It starts no Ray.

    :param space: A space file or a dict. It is checked against SB3 and its env, as for a search.
    :param overrides: Texts such as "total_timesteps=5000".
    :return: A class whose config is the searched values by dotted name, and whose steps are evaluations.
    :raises InputError: If the space can't be used.
    """
    loaded = load_spec(space, overrides).plain("a Tuner of your own")
    spec = _settle(loaded)
    for key in spec.log.search_only_keys:
        _log.warning("%s follows tunerl.search only. Give your Tuner's RunConfig a callback instead.", key)
    if spec.log.mirror is not None:
        _log.warning(
            "log.mirror copies tunerl's own runs only. Give your Tuner's RunConfig a storage_path instead."
        )

    from tunerl.execution.trainable import Sb3Trainable
    from tunerl.execution.worker import Project

    return Sb3Trainable.bound_to(Project.of(Experiment.of(spec), loaded.code, run=None))


def param_space(space: SpecSource, *, overrides: Iterable[str] = ()) -> "dict[str, Domain]":
    """A space's parameters as Tune's domains, for `Tuner(param_space=...)`.

    :param space: A space file or a dict. Without `hyperparams`, it has the built-in space for its env.
    :param overrides: Texts such as "hyperparams.gamma=0.99".
    :return: A domain for each searched parameter, by dotted name.
    :raises InputError: If the space can't be used.
    """
    spec = _settle(load_spec(space, overrides).plain("a Tuner of your own"))

    from tunerl.integrations.param_space import domains_of

    return domains_of(ExperimentSpace(Experiment.of(spec)))


def _settle(loaded: SpaceFile) -> Spec:
    with loaded.origin.locating():
        refuse_seeds(loaded.spec)
    return prepare(loaded).first.spec
