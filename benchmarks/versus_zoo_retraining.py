"""Trains and scores a winner of versus_zoo.py with SB3 alone, in the same way whichever tool found it."""

from copy import deepcopy

from versus_zoo_rows import Record, Size

SCORING_EPISODES = 20
# Above every seed that either tool uses in a search.
_FIRST_SEED = 2_110_000_000


def retrain(job: tuple[Size, int, Record, int]) -> Record:
    """The final model's mean return, which both tools search for. The Zoo's score precedes the last update."""
    # Imported here, so that the process that times the searches holds no torch.
    import torch
    from engines import NO_FRAMES
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    from tunerl.training.models import has_finite_weights

    torch.set_num_threads(1)
    # These checks cost a fifth of the time, and change no number.
    torch.distributions.Distribution.set_default_validate_args(False)
    size, n_envs, winner, number = job
    seed = _FIRST_SEED + 100_000 * size.repeat + 1000 * number
    arguments = deepcopy(winner)
    policy = arguments.get("policy_kwargs", {})
    if "activation_fn" in policy:
        policy["activation_fn"] = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[
            policy["activation_fn"].lower()
        ]
    envs = make_vec_env(size.env, n_envs, env_kwargs=NO_FRAMES)
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **arguments)
    record = {"winner": winner, "number": number, "seed": seed}
    try:
        model.learn(size.steps)
        episodes = make_vec_env(size.env, SCORING_EPISODES, seed=seed + 500, env_kwargs=NO_FRAMES)
        returns, _ = evaluate_policy(model, episodes, SCORING_EPISODES, return_episode_rewards=True)
    except (ValueError, RuntimeError):
        if has_finite_weights(model):
            raise
    return record | {"score": float(sum(returns) / SCORING_EPISODES) if has_finite_weights(model) else None}
