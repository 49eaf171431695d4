"""The config of one training: every value fixed, and nothing that only a search reads."""

from typing import Any, Self

from tunerl.spec.metric import Metric
from tunerl.spec.model import Env, Eval, Log, TrainingKeys
from tunerl.spec.seeds import DEFAULT_EVAL_SEED
from tunerl.spec.values import Count, Seed


class FixedEnv(Env):
    n_envs: Count = 1
    normalize: bool | dict[str, Any] = False
    frame_stack: Count | None = None

    @property
    def has_normalizer_file(self) -> bool:
        """Whether an export's model needs `vecnormalize.pkl`."""
        return self.normalize is not False and not self.fold_normalize

    @property
    def frames(self) -> int:
        return self.frame_stack or 1


class SeededEval(Eval):
    seed: Seed = DEFAULT_EVAL_SEED


class TrainConfig(TrainingKeys):
    """All that decides what one training does. `Space.config` makes it."""

    env: FixedEnv
    seed: Seed = 0
    hyperparams: dict[str, Any] = {}
    eval: SeededEval = SeededEval()
    metric: Metric = Metric()
    """By which the best evaluation is chosen."""

    @classmethod
    def of_file(cls, data: dict[str, Any]) -> Self:
        """From a spec's data in which every distribution has been replaced by a value."""
        keys = {key: value for key, value in data.items() if key in cls.model_fields}
        keys["log"] = {key: value for key, value in data["log"].items() if key in Log.model_fields}
        return cls.model_validate(keys | {"metric": Metric(data["search"]["metric"], data["search"]["mode"])})

    @property
    def envs_left_for_evaluation(self) -> int:
        """Beside those of the training, and no more than one for each episode."""
        episodes, env = self.eval.episodes, self.env
        return min(env.max_open - env.n_envs, episodes) if env.max_open else episodes

    def to_file(self) -> dict[str, Any]:
        """The data of a file from which `train` makes this very config."""
        data = self.to_data()
        data["eval"]["every"] = self.eval_every
        data["resources"].pop("max_concurrent", None)
        # A built-in space sets these two, and they must not stand in the way of `--set env.n_envs=16` and the like.
        if data["env"].pop("max_open", None):
            data["eval"]["n_envs"] = self.evaluation_envs(self.env.n_envs, self.envs_left_for_evaluation)
        if self.env.normalize is False:
            data["env"].pop("fold_normalize", None)
        del data["metric"]
        return data | {"search": {"metric": self.metric.name, "mode": self.metric.mode}}

    def changed(self, **keys: Any) -> Self:
        """A checked copy with other values. A mapping is laid over the section of that name."""
        data = dict(self)
        for key, value in keys.items():
            data[key] = dict(data[key]) | value if isinstance(value, dict) else value
        return self.model_validate(data)

    def held_out(self) -> Self:
        """A copy that is evaluated on the test's split."""
        return self.changed(env={"eval_kwargs": self.env.eval_kwargs | self.env.test_kwargs})

    def seeded(self, seed: int, eval_seed: int) -> Self:
        return self.changed(seed=seed, eval={"seed": eval_seed})
