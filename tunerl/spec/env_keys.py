"""The keys under `env` in a space file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tunerl.spec import overlays
from tunerl.spec.section import Section
from tunerl.spec.values import (
    Component,
    Count,
    Word,
    parse_limits,
)

# The keys of `env` that hold its arguments. Each overrides those before it.
ARGUMENT_LAYERS = ("kwargs", "eval_kwargs", "test_kwargs")
# The keys of `env` that list wrappers, each with the key that takes its place in evaluation.
WRAPPER_KEYS = {"wrappers": "eval_wrappers", "vec_wrappers": "eval_vec_wrappers"}
# The keys of `env` that may hold a distribution, beside the arguments of the env and its wrappers.
SEARCHABLE_ENV_KEYS = ("n_envs", "normalize", "frame_stack", "scale_actions")


class Env(Section):
    """The env, its wrappers and its preprocessing."""

    id: str | None = None
    """A Gymnasium id. "module:Id" imports the module first."""
    factory: str | None = None
    """In place of `id`: the import path of a class or function that returns an env, or a vector env."""
    kwargs: dict[str, Any] = {}
    """Arguments of the env."""
    eval_kwargs: dict[str, Any] = {}
    """Merged into `kwargs`, for evaluation only. `as_trained` keeps a trial's own value, and `left_out` passes none."""
    test_kwargs: dict[str, Any] = {}
    """A held-out split: merged into `eval_kwargs`, for the test phase and an export's metrics.json only."""
    wrappers: list[Component] = []
    """Gymnasium wrappers, from the inside to the outside."""
    eval_wrappers: list[Component] | None = None
    """In place of `wrappers`, for evaluation only. An argument may be `as_trained`."""
    vec_wrappers: list[Component] = []
    """SB3 VecEnv wrappers, from the inside to the outside. `normalize` and `frame_stack` go around them."""
    eval_vec_wrappers: list[Component] | None = None
    """In place of `vec_wrappers`, for evaluation only. An argument may be `as_trained`."""
    reward_from: str | None = None
    """Whose reward is scored: `env`, or a wrapper by its class's name. The checks find that out by default."""
    sequential: bool = False
    """Evaluate on one newly opened env, an episode at a time. The checks set it if episodes depend on each other."""
    agents: Count = 1
    """How many envs of a vector are the agents of one game. An episode is a game, scored by their mean."""
    n_envs: Any = 1
    """Envs that train side by side."""
    vec_env: Annotated[Literal["dummy", "subproc", "native"], Word] = "dummy"
    """How envs are vectorised: in the trial's process, in one process each, or as the id's or factory's own vector."""
    parallel: bool | None = None
    """Whether a training with several cores may step its envs in several processes. The checks find out by default."""
    envs_per_process: Count | None = None
    """Written by tunerl: the fewest envs that are worth a process, if they may be stepped in several."""
    n_envs_kwarg: str | None = None
    """The argument that takes the number of envs, for a factory that returns a vector env."""
    normalize: Any = False
    """Whether to use VecNormalize: true, false, or its arguments."""
    fold_normalize: bool | None = None
    """Fold the statistics of `normalize` into an export's model, which then takes raw observations."""
    frame_stack: Any = None
    """Observations to stack."""
    scale_actions: Any = False
    """Whether an on-policy algorithm trains on actions from -1 to 1. The saved model acts in the env's own units."""
    index_kwarg: str | None = None
    """The env argument that is given a number which no other live env on the machine has."""
    single_instance: bool = False
    """Never have two envs alive in one trial."""
    max_open: Annotated[Count, Field(ge=2)] | None = None
    """The most envs that a training and its evaluation have open together. Evaluation gets what `n_envs` leaves."""
    score_range: Annotated[list[float], BeforeValidator(parse_limits)] | None = None
    """The natural limits of the search's metric, as [low, high]. No interval reaches past them."""
    registrations: str | None = None
    """Written by tunerl: the import path of the Gymnasium ids that the calling program had registered."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.id is None) == (self.factory is None):
            raise ValueError("give exactly one of `id` and `factory`.")
        return self

    @property
    def label(self) -> str:
        return self.id or self.factory or ""

    @property
    def is_vector(self) -> bool:
        """Whether training has one vector env, and not several single ones."""
        return self.vec_env == "native" or self.n_envs_kwarg is not None

    @property
    def is_only_vector(self) -> bool:
        """Whether evaluation also uses a vector env. True only for a factory, as an id can also make single envs."""
        return self.is_vector and self.factory is not None

    @property
    def evaluation_kwargs(self) -> dict[str, Any]:
        """All the arguments of the env on which trials are evaluated."""
        return overlays.apply(self.kwargs, self.eval_kwargs)

    @property
    def evaluation_wrappers(self) -> list[Component]:
        if self.eval_wrappers is None:
            return self.wrappers
        return overlays.apply_to_wrappers(self.wrappers, self.eval_wrappers)

    @property
    def evaluation_vec_wrappers(self) -> list[Component]:
        if self.eval_vec_wrappers is None:
            return self.vec_wrappers
        return overlays.apply_to_wrappers(self.vec_wrappers, self.eval_vec_wrappers)

    @property
    def differs_in_evaluation(self) -> bool:
        evaluated = self.evaluation_kwargs, self.evaluation_wrappers, self.evaluation_vec_wrappers
        return evaluated != (self.kwargs, self.wrappers, self.vec_wrappers)

    @property
    def held_out_kwargs(self) -> dict[str, Any]:
        """All the arguments of the env on which a final score is taken."""
        return overlays.apply(self.kwargs, overlays.merge(self.eval_kwargs, self.test_kwargs))
