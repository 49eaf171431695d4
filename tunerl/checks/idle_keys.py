"""Warns of settings that can have no effect, for which a search would still report a winning value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tunerl.checks.probe import EnvFacts
from tunerl.space.space import Params, Space, short_name
from tunerl.spec.algorithms import ALGORITHMS, family
from tunerl.spec.config import TrainConfig
from tunerl.spec.values import is_number
from tunerl.training.arguments import default_of

_DRAWS = 100


@dataclass(frozen=True)
class _Settings:
    """A config's hyperparameters by their own names, with SB3's defaults for the rest."""

    config: TrainConfig
    algorithm: type
    env: EnvFacts

    def __getitem__(self, name: str) -> Any:
        given = self.config.hyperparams
        nested = [
            part for key in ("policy_kwargs", "action_noise") if isinstance(part := given.get(key), dict)
        ]
        return next(
            (part[name] for part in (given, *nested) if name in part), default_of(self.algorithm, name, None)
        )

    def spans_training(self, name: str) -> bool:
        return is_number(self[name]) and self[name] >= self.config.total_timesteps


def _has_no_noise_parameter(s: _Settings) -> bool:
    return not s.env.kind.continuous or (family(s.config.algo) == "off_policy" and not s["use_sde"])


# For each group of hyperparameters: a test of whether they have no effect, and the reason to show.
_IDLE: dict[tuple[str, ...], tuple[Callable[[_Settings], bool], str]] = {
    ("sde_sample_freq", "use_sde_at_warmup", "use_expln", "full_std"): (
        lambda s: not s["use_sde"],
        "use_sde is off",
    ),
    ("log_std_init",): (_has_no_noise_parameter, "this policy has no such parameter for these actions"),
    ("rms_prop_eps",): (lambda s: not s["use_rms_prop"], "use_rms_prop is off"),
    ("target_entropy",): (lambda s: is_number(s["ent_coef"]), "ent_coef is fixed"),
    ("activation_fn",): (lambda s: s["net_arch"] == [], "the network has no hidden layer"),
    ("sigma",): (lambda s: s["type"] == "none", "the noise's type is none"),
    ("normalize_images",): (lambda s: s.env.kind.observations in ("floats", "other"), "there are no images"),
    ("stats_window_size",): (lambda s: True, "it only smooths SB3's own logs"),
    ("buffer_size",): (
        lambda s: s.spans_training("buffer_size"),
        "even the smallest holds the whole training",
    ),
    ("target_update_interval",): (
        lambda s: s.spans_training("target_update_interval"),
        "even the shortest is longer than the training",
    ),
    ("exploration_fraction",): (
        lambda s: s["exploration_initial_eps"] == s["exploration_final_eps"],
        "the rate of exploration does not change",
    ),
}


def idle_key_warnings(space: Space, baseline: Params, algorithm: type, env: EnvFacts) -> list[str]:
    if space.spec.algo not in ALGORITHMS:
        return []
    draws = space.samples(_DRAWS)
    notes = []
    of_baseline, *drawn = (_Settings(space.config(params), algorithm, env) for params in (baseline, *draws))
    untrained = [settings for settings in (of_baseline, *drawn) if settings.spans_training("learning_starts")]
    if untrained:
        if drawn and untrained == [of_baseline]:
            whose = "the baseline"
        elif len(untrained) <= len(drawn):
            whose = "some trials"
        else:
            whose = "any training"
        notes.append(
            f"hyperparams.learning_starts = {untrained[0]['learning_starts']}: is not below total_timesteps "
            f"({space.spec.total_timesteps:,}), so no update runs in {whose}, and no other setting has any effect "
            "there. Lower it, or raise total_timesteps."
        )
    for name, parameter in space.parameters.items():
        having = [settings for params, settings in zip(draws, drawn, strict=True) if name in params]
        for names, (is_idle, reason) in _IDLE.items():
            if (
                parameter.path[0] == "hyperparams"
                and parameter.path[-1] in names
                and having
                and all(map(is_idle, having))
            ):
                notes.append(
                    f"{short_name(name)} is searched and can have no effect, as {reason}. Remove it."
                )
    return notes
