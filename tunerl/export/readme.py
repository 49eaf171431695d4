"""The README of an export folder."""

import re
from typing import Any

from tunerl.spec.algorithms import import_path
from tunerl.spec.config import TrainConfig
from tunerl.spec.values import split_component
from tunerl.training.models import is_off_policy


def readme(config: TrainConfig, metrics: dict[str, Any]) -> str:
    lines = [
        f"# {_code(config.algo)} on {_code(config.env.label)}",
        "",
        f"Mean return **{metrics['mean_reward']:.6g}** (standard deviation {metrics['std_reward']:.4g}) over "
        f"{metrics['episodes']} episodes that played no part in choosing this model. `metrics.json` has each one.",
    ]
    if test := metrics.get("test"):
        lines += [
            "",
            f"Trained afresh on {len(test['scores'])} seeds, this config scored {test['mean']:.6g} in "
            f"{_code(config.metric.name)} (95% interval {test['low']:.6g} to {test['high']:.6g}). "
            "That is the figure to quote for the settings.",
        ]
    loading = _loading_code(config)
    fence = "`" * max(3, _longest_backticks(loading) + 1)
    lines += [
        "",
        "## Load it with Stable-Baselines3 alone",
        "",
        "From this folder, with the env's code importable:",
    ]
    lines += ["", f"{fence}python", loading, fence, "", "## With tunerl", ""]
    lines += ['- `tunerl.load(".").predict(observation)` takes the observations of the wrapped env.']
    lines += ["- `tunerl evaluate .` repeats the score above."]
    if "schedule" in metrics:
        lines += [
            "",
            "This model comes from population training, which changed its settings and copied weights along the "
            "way. `schedule` in `metrics.json` lists the values over time. `config.yaml` holds the last ones, "
            "and alone does not reproduce this model.",
        ]
    else:
        lines += ["- `tunerl train config.yaml --out again` trains it again from the same seeds."]
    return "\n".join(lines) + "\n"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _code(text: str) -> str:
    ticks = "`" * (_longest_backticks(text) + 1)
    padding = " " if len(ticks) > 1 else ""
    return f"{ticks}{padding}{' '.join(text.split())}{padding}{ticks}"


def _loading_code(config: TrainConfig) -> str:
    imports = ["import gymnasium as gym"] if config.env.id else []

    def imported(path: str) -> str:
        module, _, name = path.partition(":") if ":" in path else path.rpartition(".")
        imports.append(f"from {module} import {name.partition('.')[0]}")
        return name

    def call(function: str, first: list[str], arguments: dict[str, Any]) -> str:
        named = [f"{k}={v!r}" if str(k).isidentifier() else f"**{ {k: v}!r}" for k, v in arguments.items()]
        return f"{function}({', '.join(first + named)})"

    env, vec_env = config.env, "stable_baselines3.common.vec_env"
    kwargs = env.kwargs | env.eval_kwargs | ({env.index_kwarg: 0} if env.index_kwarg else {})
    made = (
        call(imported(env.factory), [], kwargs) if env.factory else call("gym.make", [repr(env.id)], kwargs)
    )
    lines = [f"env = {made}"]
    if env.registrations:
        imports.append("import gymnasium as gym")
        lines.insert(0, f"gym.registry.update({imported(env.registrations)})")
    for path, arguments in map(split_component, env.wrappers):
        shapes = {k: tuple(v) for k, v in arguments.items() if k == "shape" and isinstance(v, list)}
        lines.append(f"env = {call(imported(path), ['env'], arguments | shapes)}")
    lines.append(f"envs = {imported(f'{vec_env}:DummyVecEnv')}([lambda: env])")
    layers = []
    if env.has_normalizer_file:
        layers.append(f'envs = {imported(f"{vec_env}:VecNormalize")}.load("vecnormalize.pkl", envs)')
    if env.frames > 1:
        layers.append(f"envs = {imported(f'{vec_env}:VecFrameStack')}(envs, {env.frames})")
    lines += layers[::-1] if is_off_policy(config) else layers
    # SB3 loads a model with HER's buffer only together with an env.
    with_env = ", envs" if config.hyperparams.get("replay_buffer_class") else ""
    algorithm = imported(import_path(config.algo))
    lines.append(f'model = {algorithm}.load("model.zip"{with_env}, device="cpu")')
    masks = ', action_masks=envs.env_method("action_masks")' if config.algo == "maskable_ppo" else ""
    options = f"deterministic={config.eval.deterministic}{masks}"
    lines += [
        "",
        "observations, state, starts = envs.reset(), None, None",
        "for _ in range(1000):",
        f"    actions, state = model.predict(observations, state, starts, {options})",
        "    observations, rewards, starts, infos = envs.step(actions)",
    ]
    return "\n".join([*dict.fromkeys(imports), "", *lines])
