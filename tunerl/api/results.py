"""The dicts that the public functions return. docs/commands.md describes their fields, which `--json` prints."""

from typing import Any, NotRequired, TypedDict, final


class Checked(TypedDict):
    """What `check` found, and what it expects a search to cost."""

    env: str
    observation_space: str
    action_space: str
    random_policy: dict[str, float]
    algo: str
    engine: str
    engine_reason: str
    goal: str
    parameters: list[str]
    choices: list[str]
    total_timesteps: dict[str, int]
    plan: list[str]
    trials: int
    confirm_trainings: int
    test_seeds: int
    most_steps: int
    workers: int
    seconds_per_training: float
    estimated_seconds: float
    estimated_seconds_range: list[float]
    estimated_bytes: int
    trial_memory_bytes: int
    machine_memory_bytes: int
    metric: str
    warnings: list[str]


class Scored(TypedDict):
    """One model's results on some episodes."""

    mean_reward: float
    std_reward: float
    mean_length: float
    success_rate: float | None
    cut_episodes: int
    info: dict[str, float]
    info_reducers: dict[str, str]
    episodes: int
    returns: list[float]
    lengths: list[int]
    seed: int
    deterministic: bool
    meets_requirements: NotRequired[bool]


@final
class Trained(TypedDict):
    """One training. `metrics` is the `metrics.json` of its export."""

    path: str
    engine: str
    engine_reason: str
    timesteps: int
    train_seconds: float
    eval_seconds: float
    evaluations: list[dict[str, Any]]
    metrics: Scored


@final
class TrainedSeeds(TypedDict):
    """One config's scores on a set of seeds, with their mean and its 95% interval."""

    path: str
    metric: str
    seeds: list[int]
    eval_seeds: list[int]
    scores: list[float | None]
    failed_as: float | None
    lost_seeds: list[int]
    objective: str
    mean: float
    low: float
    high: float
    reliability: dict[str, float] | None
