"""The typed form of a space file. Each key is declared once, with its type, default and help.

The larger sections are in env_keys.py and search_keys.py.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tunerl.spec.algorithms import MAX_ENVS
from tunerl.spec.criteria import Criteria
from tunerl.spec.env_keys import Env
from tunerl.spec.metric import Metric
from tunerl.spec.search_keys import Confirm, Search, make_criteria
from tunerl.spec.section import Section
from tunerl.spec.values import (
    AlgorithmName,
    CheckpointInterval,
    Component,
    Count,
    Number,
    Reference,
    Seed,
    Word,
    one_or_more,
)

DEFAULT_EPISODE_CAP = 10_000
# 108,000 frames, the usual limit, at four frames a step.
ATARI_EPISODE_STEPS = 27_000
MAX_EPISODES = 10_000
MAX_EVALUATIONS = 10_000
MOST_SIDE_BY_SIDE = 32
# Ray counts resources in steps of this size.
_LEAST_GPU_SHARE = 0.0001
# The `total_timesteps` of a training that only its time ends. No machine gets that far.
UNLIMITED_STEPS = 10**12
# At most this many of the winning config's models, those with the best evaluations, are compared for the export.
MOST_MODELS_COMPARED = 9
Reduction = Literal["sum", "mean", "min", "max", "last"]


class Eval(Section):
    """How often and how a model is evaluated."""

    every: Count | None = None
    """Env steps between evaluations. A tenth of `total_timesteps` by default."""
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 10
    """Episodes in each evaluation. Unless this is set, a search chooses it and `early_episodes` by what they cost."""
    early_episodes: Annotated[Count, Field(le=MAX_EPISODES)] | None = None
    """Fewer episodes for the evaluations before a training's last one."""
    deterministic: bool = True
    """Take the policy's likeliest action."""
    max_episode_steps: Count | None = None
    """Cut longer episodes. By default the env's own limit, else 10,000."""
    n_envs: Annotated[Count, Field(le=MAX_ENVS)] | None = None
    """Episodes that run side by side. By default up to 32, or as many as `env.n_envs` with subproc."""
    seed: Seed | None = None
    """In a config: the evaluation seed. Episode i is seeded with this plus i."""

    @property
    def episodes_before_last(self) -> int:
        return min(self.early_episodes or self.episodes, self.episodes)

    @property
    def cut_episodes_warning(self) -> str:
        return (
            f"Evaluation episodes were cut at {self.max_episode_steps or DEFAULT_EPISODE_CAP:,} steps, and are "
            "counted as cut_episodes. To change the cap, set eval.max_episode_steps."
        )


class Resources(Section):
    """The CPUs and GPUs of each trial, and how many trials run at a time."""

    cpus: Annotated[Number, Field(ge=0.01)] = 1
    """CPUs for each trial."""
    gpus: Annotated[Number, Field(ge=0)] = 0
    """GPUs for each trial. A fraction shares one."""
    hide_gpus: bool = True
    """Whether a trial with `gpus: 0` is kept from seeing the machine's GPUs. If not, its env may use them."""
    max_concurrent: Count | None = None
    """Trials at a time. By default, as many as fit."""

    @model_validator(mode="after")
    def _whole_above_one(self) -> Self:
        if any(amount > 1 and amount != int(amount) for amount in (self.cpus, self.gpus)):
            raise ValueError("Ray takes a fraction only below 1. Round `cpus` and `gpus` to whole numbers.")
        if 0 < self.gpus < _LEAST_GPU_SHARE:
            raise ValueError(
                f"Ray can't share a GPU out so finely. Set `gpus` to 0, or to at least {_LEAST_GPU_SHARE}."
            )
        return self

    @property
    def sees_gpus(self) -> bool:
        return self.gpus > 0 or not self.hide_gpus

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


class Log(Section):
    """What a training records."""

    info: dict[str, Reduction] | Literal["auto"] = {}
    """Step infos to reduce for each episode, or `auto` for every numeric one."""
    info_skip: list[str] = []
    """Keys, or patterns with *, that `auto` leaves out."""
    info_default: dict[str, Number | Literal["left_out"]] = {}
    """For a key of the step infos, the value of an episode that never gives it. With `left_out`, it does not count."""
    checkpoint_every: CheckpointInterval | None = None
    """Also keep a model every so many steps, or "100 episodes"."""


class Mlflow(Section):
    """Where a search is logged in MLflow."""

    tracking_uri: str | Reference | None = None
    """The tracking server or database. By default MLFLOW_TRACKING_URI, else a database in the run folder."""
    experiment: str | Reference | None = None
    """The experiment's name. By default, the space's."""


def _on_or_off(off: Any) -> BeforeValidator:
    """A validator that lets a boolean stand for a section: true gives its defaults, and false gives `off`."""

    def as_section(value: Any) -> Any:
        if value in (True, "on"):
            return {}
        return off if value in (False, "off", "none") else value

    return BeforeValidator(as_section)


class SearchLog(Log):
    """What a run records, and where it is sent."""

    wandb: Annotated[dict[str, Any] | None, _on_or_off(None)] = None
    """Send the search to Weights & Biases. These are wandb.init's arguments."""
    mlflow: Annotated[Mlflow | None, _on_or_off(None)] = None
    """Send the search to MLflow."""
    tune_callbacks: list[Component] = []
    """Ray Tune callbacks, such as its loggers, written as wrappers are."""
    mirror: str | Reference | None = None
    """A URL such as s3://bucket/run, to which the run is copied as it goes. `resume` takes that URL."""

    @property
    def search_only_keys(self) -> list[str]:
        """The dotted names of the `log` keys that are set and that apply only to a search."""
        keys = [key for key in SearchLog.model_fields if key not in (*Log.model_fields, "mirror")]
        return [f"log.{key}" for key in keys if getattr(self, key) not in (None, [])]


class TrainingKeys(Section):
    """The keys that a space and a config have in common."""

    name: str = "search"
    """The file's stem by default."""
    root: Annotated[list[str], one_or_more(str)] = []
    """Where modules and relative paths are found: the first of these folders that exists, else the file's."""
    env: Annotated[Env, BeforeValidator(lambda v: {"id": v} if isinstance(v, str) else v)]
    """A Gymnasium id, or a mapping. A search also takes a list of them."""
    algo: AlgorithmName
    """An algorithm's short name, or module:Class. A search also takes {choice: [...]}, and by default `auto`."""
    policy: str | None = None
    """A policy's name or import path. Chosen from the observation space by default."""
    init_from: str | None = None
    """An export folder or an SB3 zip whose weights every trial starts from."""
    total_timesteps: Count
    """Env steps of one full trial, for each seed. With a time budget, `auto` by default."""
    engine: Annotated[Literal["auto", "fast", "sb3"], Word] = "auto"
    """`auto` takes the fast engine where it applies."""
    seed: Seed | None = None
    """In a config: the training seed."""
    hyperparams: dict[str, Any] | None = None
    """The algorithm's constructor arguments. Without this key, a search uses the built-in space."""
    callbacks: list[Component] = []
    """SB3 callbacks, written as wrappers are. Their arguments can be searched."""
    eval: Eval = Eval()
    resources: Resources = Resources()
    log: Log = Log()
    not_secret: Annotated[list[str] | None, one_or_more(str)] = None
    """Names of arguments whose values only look like secrets, and may be stored and shown."""

    @property
    def has_stock_policy(self) -> bool:
        """Whether the policy is one of the algorithm's own, and not an import path."""
        return self.policy is None or self.policy.isidentifier()

    @property
    def eval_every(self) -> int:
        return self.eval.every or math.ceil(self.total_timesteps / 10)

    @property
    def n_evaluations(self) -> int:
        return math.ceil(self.total_timesteps / self.eval_every)

    def mark(self, index: int) -> int:
        """The step count at which evaluation `index`, counted from 1, is due."""
        return min(index * self.eval_every, self.total_timesteps)

    def episodes_at(self, index: int) -> int:
        """The number of episodes that evaluation `index` plays."""
        return self.eval.episodes if index == self.n_evaluations else self.eval.episodes_before_last

    def evaluation_envs(self, training_envs: int, episodes: int) -> int:
        """The number of envs that an evaluation of `episodes` episodes runs side by side."""
        env = self.env
        if env.sequential or (env.single_instance and not env.is_only_vector):
            return 1
        usual = training_envs if env.vec_env == "subproc" else MOST_SIDE_BY_SIDE
        return min(self.eval.n_envs or usual, episodes)

    def to_data(self) -> dict[str, Any]:
        """Plain data with every default spelled out, so that a later change of default can't alter it."""
        return self.model_dump(exclude_none=True)


class Spec(TrainingKeys):
    """A space file as it was written. `Space.config` makes the config of one training from it."""

    log: SearchLog = SearchLog()
    constraints: Annotated[list[str], one_or_more(str)] = []
    """Comparisons that every draw must satisfy."""
    baseline: dict[str, Any] = {}
    """The config that the winner must beat. It overrides the fixed values and SB3's defaults."""
    search: Search = Search.model_validate({})
    confirm: Annotated[Confirm | Literal[False], _on_or_off(False)] = Confirm()
    """How the winner is chosen and tested on fresh seeds, or false."""

    @property
    def metric(self) -> Metric:
        return Metric(self.search.metric, self.search.mode)

    @property
    def criteria(self) -> Criteria:
        return make_criteria(self.metric, self.search.require, self.search.then)

    @property
    def metric_label(self) -> str:
        return self.metric.label(self.log.info)

    @property
    def drops_losers(self) -> bool:
        """Whether confirmation drops clear losers as it goes."""
        return self.confirm is not False and self.confirm.seeds == "auto"
