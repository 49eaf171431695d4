"""The built-in spaces, the portfolio, and the counts of a config's work."""

import inspect
import random

import pytest

from tunerl.space.built_in_spaces import with_built_in_space
from tunerl.space.neighbours import fit_to_space
from tunerl.space.portfolio import openers, portfolio
from tunerl.space.space import Space, short_name
from tunerl.spacefile.loading import load_spec
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.task import TaskKind
from tunerl.usercode.code_root import resolve

FLOATS = TaskKind()


def space_of(kind=FLOATS, env=None, **keys):
    data = {"env": {"id": "Any-v0"} | (env or {}), "algo": "ppo", "total_timesteps": 100_000} | keys
    spec = load_spec(data).spec
    return Space(spec if "hyperparams" in keys else with_built_in_space(spec, kind))


def searched(space):
    return set(map(short_name, space.parameters))


def configs(space):
    rng = random.Random(0)
    return [space.config(space.sample(rng)) for _ in range(40)]


def test_the_spaces_hold_what_matters():
    continuous = TaskKind(continuous=True)
    replay = {
        "normalize",
        "train_freq",
        "gradient_steps",
        "learning_starts",
        "buffer_size",
        "n_steps",
        "net_arch",
    }

    assert searched(space_of(continuous)) > {"normalize", "n_envs", "use_sde", "net_arch"}
    assert searched(space_of(algo="dqn")) > replay
    assert searched(space_of(continuous, algo="sac")) > replay | {"use_sde"}


@pytest.mark.parametrize(
    ("settings", "left_out"),
    [
        ({"env": {"n_envs": 1}}, {"n_envs"}),
        ({"env": {"normalize": False}}, {"normalize"}),
        ({"env": {"single_instance": True}}, {"n_envs"}),
        ({"env": {"vec_env": "subproc"}}, {"n_envs"}),
        ({"env": {"frame_stack": 2}}, {"normalize"}),
        ({"eval": {"n_envs": 4}}, {"n_envs"}),
        ({"eval": {"episodes": 1}}, {"n_envs"}),
        ({"baseline": {"n_envs": 16, "normalize": True}}, {"n_envs", "normalize"}),
        ({"baseline": {"frame_stack": 4}}, {"normalize"}),
        ({"baseline": {"policy_kwargs": {"net_arch": []}}}, {"normalize"}),
        ({"constraints": ["n_envs == 1"]}, {"n_envs"}),
        ({"policy": "mine:Policy"}, {"normalize", "net_arch"}),
        ({"init_from": "best"}, {"normalize", "net_arch", "activation_fn"}),
        ({"kind": TaskKind(observations="image")}, {"normalize", "net_arch", "activation_fn"}),
        ({"kind": TaskKind(observations="dict")}, {"normalize"}),
        ({"kind": TaskKind(observations="other")}, {"normalize"}),
        ({"search": {"scheduler": "pbt"}}, {"n_envs", "normalize", "net_arch", "activation_fn"}),
    ],
)
def test_what_the_file_sets_or_the_env_rules_out_is_not_searched(settings, left_out):
    assert searched(space_of()) - searched(space_of(**settings)) == left_out


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "trpo", "recurrent_ppo"])
@pytest.mark.parametrize("n_envs", [None, 1, 24])
@pytest.mark.parametrize("steps", [50, 2000, 12_000, 10**6])
def test_no_draw_has_a_falling_rate_over_few_rollouts(algo, n_envs, steps):
    space = space_of(env=n_envs and {"n_envs": n_envs}, algo=algo, total_timesteps=steps)

    for config in configs(space):
        rollout = config.hyperparams["train_freq" if algo == "dqn" else "n_steps"] * config.env.n_envs
        assert 10 * rollout <= steps or not isinstance(config.hyperparams["learning_rate"], dict)
        assert 20 * rollout <= steps or steps < 10**5


@pytest.mark.parametrize(
    ("constraint", "name", "values"),
    [("n_epochs < 5", "n_epochs", {3, 4}), ("n_steps > 1024", "n_steps", {2048})],
)
def test_constraints_can_narrow_a_built_in_space(constraint, name, values):
    space = space_of(constraints=[constraint], total_timesteps=10_000)

    assert {config.hyperparams[name] for config in configs(space)} == values


def test_long_rollouts_that_a_constraint_asks_for_get_no_falling_rate():
    space = space_of(constraints=["n_steps >= 1024"], total_timesteps=2000)

    assert not any(isinstance(config.hyperparams["learning_rate"], dict) for config in configs(space))


@pytest.mark.parametrize("algo", [name for name in ALGORITHMS if name != "ars"])
@pytest.mark.parametrize("steps", [300, 10**6])
def test_each_algorithm_has_openers_within_its_space(algo, steps):
    kind = TaskKind(continuous=algo not in ("dqn", "qrdqn", "maskable_ppo"))
    space = space_of(kind, algo=algo, total_timesteps=steps)

    points = openers(space, portfolio(algo, kind, steps), {})

    assert len(points) > 3
    assert all(map(space.contains, points))


def test_a_config_is_fitted_into_a_users_ranges():
    hyperparams = {
        "learning_rate": {"loguniform": [1e-6, 1e-4]},
        "n_steps": {"pow2": [4, 512]},
        "batch_size": {"choice": [50, 100, 1000]},
        "vf_coef": {"uniform": [0, 1]},
        "policy_kwargs": {"net_arch": {"choice": [[16], [100, 100], [512, 512]]}},
    }
    space = space_of(
        env={"n_envs": 2}, hyperparams=hyperparams, constraints=["batch_size <= n_steps * n_envs"]
    )
    wanted = {"learning_rate": 1e-3, "n_steps": 32, "batch_size": 900, "policy_kwargs.net_arch": [64, 64]}

    point = fit_to_space(
        space,
        {f"hyperparams.{k}": v for k, v in wanted.items()} | {"env.n_envs": 8},
        {"hyperparams.vf_coef": 0.3},
    )

    assert space.contains(point)
    assert [point[f"hyperparams.{name}"] for name in ("learning_rate", "vf_coef")] == [1e-4, 0.3]
    assert point["hyperparams.policy_kwargs.net_arch"] == [100, 100]
    assert point["hyperparams.n_steps"] >= 128


@pytest.mark.parametrize("algo", [name for name in ALGORITHMS if name != "ars"])
def test_the_defaults_by_which_work_is_counted_are_sb3s(algo):
    parameters = inspect.signature(resolve(ALGORITHMS[algo].import_path)).parameters
    ours = {name: value for name, value in ALGORITHMS[algo].defaults.items() if name != "net_arch"}

    assert ours == {name: parameters[name].default for name in ours}


def test_an_openers_buffer_holds_the_same_share_of_a_longer_training():
    short, long = (portfolio("sac", TaskKind(continuous=True), steps) for steps in (5000, 15_000))
    sizes = [[config["hyperparams.buffer_size"] for config in configs] for configs in (short, long)]
    assert sizes[1] == [3 * size for size in sizes[0]]
    assert max(sizes[1]) == 15_000


def first_opener(algo, steps, continuous=True):
    kind = TaskKind(continuous=continuous)
    spec = load_spec({"env": "any", "algo": algo, "total_timesteps": steps}).spec
    space = Space(with_built_in_space(spec, kind))
    return space.config(openers(space, portfolio(algo, kind, steps), {})[0])


@pytest.mark.parametrize(
    ("algo", "continuous"), [("ppo", True), ("ppo", False), ("sac", True), ("dqn", False)]
)
def test_longer_trainings_open_with_lower_rates_and_no_smaller_batches(algo, continuous):
    configs = [first_opener(algo, steps, continuous).hyperparams for steps in (10**6, 10**7, 10**8)]

    rates = [config["learning_rate"]["value"] for config in configs]
    batches = [config["batch_size"] for config in configs]
    assert rates[0] > rates[1] > rates[2] > 1e-5
    assert batches == sorted(batches)
    assert batches[0] < batches[2]


@pytest.mark.parametrize(
    ("algo", "recipe"),
    [
        (
            "ppo",
            {"hyperparams.gamma": 0.9999, "hyperparams.learning_rate": 2e-5, "hyperparams.batch_size": 2048},
        ),
        (
            "sac",
            {"hyperparams.gamma": 0.9999, "hyperparams.ent_coef": "auto_0.01", "hyperparams.batch_size": 512},
        ),
        ("sac", {"env.n_envs": 8, "hyperparams.train_freq": 4, "hyperparams.gradient_steps": 1}),
    ],
)
def test_the_space_of_a_long_training_holds_the_experts_values(algo, recipe):
    spec = load_spec({"env": "any", "algo": algo, "total_timesteps": 10**6}).spec
    space = Space(with_built_in_space(spec, TaskKind(continuous=True)))

    [point] = openers(space, [recipe | {"hyperparams.n_steps": 1024} if algo == "ppo" else recipe], {})

    assert {name: point[name] for name in recipe} == recipe


@pytest.mark.parametrize(("engine", "has_more"), [("fast", True), ("sb3", False)])
def test_a_slow_env_gets_more_updates_for_each_step_where_those_are_cheap(engine, has_more):
    def updates_per_step(task):
        first = portfolio("tqc", task, 200_000, engine)[0]
        return first["hyperparams.gradient_steps"] / first["hyperparams.train_freq"] / first["env.n_envs"]

    usual = updates_per_step(TaskKind(continuous=True))

    assert (updates_per_step(TaskKind(continuous=True, is_slow=True)) > usual) == has_more
