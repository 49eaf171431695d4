"""The config of one training: every value fixed, and nothing that only a search reads."""

import math
from typing import Any, Self

from tunerl.spec import overlays
from tunerl.spec.criteria import Criteria
from tunerl.spec.env_keys import Env
from tunerl.spec.metric import Metric
from tunerl.spec.model import MAX_EVALUATIONS, Eval, Log, TrainingKeys
from tunerl.spec.search_keys import Objective, Requirements, Then, make_criteria
from tunerl.spec.seeds import DEFAULT_EVAL_SEED
from tunerl.spec.sharing import count_processes
from tunerl.spec.values import Count, Seed

# What a config keeps of `search`, beside the metric.
_KEYS_OF_SEARCH = ("objective", "require", "then")


class FixedEnv(Env):
    """The `env` section of a config, with fixed values in place of distributions."""

    n_envs: Count = 1
    normalize: bool | dict[str, Any] = False
    frame_stack: Count | None = None

    @property
    def has_normalizer_file(self) -> bool:
        """Whether every export has `vecnormalize.pkl`. One that can't be folded exactly has it too."""
        return self.normalize is not False and not self.fold_normalize

    @property
    def frames(self) -> int:
        return self.frame_stack or 1


class SeededEval(Eval):
    """The `eval` section of a config, which always has a seed."""

    seed: Seed = DEFAULT_EVAL_SEED


class TrainConfig(TrainingKeys):
    """The config of one training: everything that decides what it does. `Space.config` makes it."""

    env: FixedEnv
    seed: Seed = 0
    hyperparams: dict[str, Any] = {}
    eval: SeededEval = SeededEval()
    metric: Metric = Metric()
    """The metric by which the best evaluation is chosen."""
    require: Requirements = None
    then: Then | None = None
    objective: Objective = "final"
    """Which evaluations make a training's score. Training does not read it, but an export's config keeps it."""

    @classmethod
    def of_file(cls, data: dict[str, Any]) -> Self:
        """Builds a config from a spec's data in which every distribution has been replaced by a value."""
        keys = {key: value for key, value in data.items() if key in cls.model_fields}
        keys["log"] = {key: value for key, value in data["log"].items() if key in Log.model_fields}
        search = data["search"]
        keys["metric"] = Metric(search["metric"], search["mode"])
        keys |= {key: search.get(key) for key in _KEYS_OF_SEARCH}
        return cls.model_validate(keys)

    @property
    def criteria(self) -> Criteria:
        return make_criteria(self.metric, self.require, self.then)

    @property
    def envs_left_for_evaluation(self) -> int:
        """The most envs that evaluation may open: what `max_open` leaves after training's, up to one per episode."""
        episodes = self.eval.episodes
        env = self.env
        return min(env.max_open - env.n_envs, episodes) if env.max_open else episodes

    @property
    def envs_beside_training(self) -> int:
        """The envs that a training's evaluation opens: the fewest that play the episodes in the fewest rounds."""
        rounds = math.ceil(self.eval.episodes / self.envs_left_for_evaluation)
        return self.evaluation_envs(self.env.n_envs, math.ceil(self.eval.episodes / rounds))

    def count_workers(self, cores: int) -> tuple[int, int]:
        """How many further processes step the envs of training, and those of evaluation, on so many cores."""
        least = self.env.envs_per_process if self.env.vec_env == "dummy" else None
        training = count_processes(self.env.n_envs, cores, least)
        # Only the env of training has been tried in several processes.
        least = None if self.env.differs_in_evaluation else least
        return training - 1, count_processes(self.envs_beside_training, cores, least) - 1

    def to_file(self) -> dict[str, Any]:
        """The data of a file from which `train` makes this very config."""
        data = self.to_data()
        data["eval"]["every"] = self.eval_every
        data["resources"].pop("max_concurrent", None)
        # A built-in space sets `max_open` and `fold_normalize`. They must not block overrides like `--set
        # env.n_envs=16`.
        if data["env"].pop("max_open", None):
            data["eval"]["n_envs"] = self.evaluation_envs(self.env.n_envs, self.envs_left_for_evaluation)
        if self.env.normalize is False:
            data["env"].pop("fold_normalize", None)
        data["env"].pop("envs_per_process", None)  # each run measures it anew
        del data["metric"]
        search = {"metric": self.metric.name, "mode": self.metric.mode}
        search |= {key: data.pop(key) for key in _KEYS_OF_SEARCH if key in data}
        return data | {"search": search}

    def changed(self, **keys: Any) -> Self:
        """A validated copy with these keys changed. A mapping is merged into the section of that name."""
        data = dict(self)
        for key, value in keys.items():
            data[key] = dict(data[key]) | value if isinstance(value, dict) else value
        return self.model_validate(data)

    def held_out(self) -> Self:
        """A copy that is evaluated on the held-out split, `env.test_kwargs`."""
        return self.changed(env={"eval_kwargs": overlays.merge(self.env.eval_kwargs, self.env.test_kwargs)})

    def as_in_training(self) -> Self:
        """A copy that is evaluated on the env that it trains on."""
        return self.changed(env={"eval_kwargs": {}, "eval_wrappers": None, "eval_vec_wrappers": None})

    def with_steps(self, steps: int) -> Self:
        """A copy that trains so many steps, with no more evaluations than a file may have."""
        every = self.eval.every and max(self.eval.every, math.ceil(steps / MAX_EVALUATIONS))
        return self.changed(total_timesteps=steps, eval={"every": every})

    def with_horizon(self, steps: int, evaluations: int) -> Self:
        """A copy that trains so many steps, and is evaluated so often. Raises ValueError if they are too few."""
        config = self.changed(total_timesteps=steps, eval={"every": math.ceil(steps / evaluations)})
        if config.n_evaluations != evaluations:
            raise ValueError(f"{steps} steps can't be split into {evaluations} equal intervals")
        return config

    def seeded(self, seed: int, eval_seed: int) -> Self:
        return self.changed(seed=seed, eval={"seed": eval_seed})


def evaluations_that_fit(steps: int, wanted: int) -> int:
    """The least number of evaluations, from `wanted` on, that splits the steps into equal whole intervals."""
    counts = range(min(wanted, steps), steps + 1)
    return next(count for count in counts if math.ceil(steps / math.ceil(steps / count)) == count)
