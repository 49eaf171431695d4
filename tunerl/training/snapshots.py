"""Takes snapshots of a model and its normaliser, and loads, exports or resumes from them."""

import copy
import io
import json
import pickle
import warnings
import zipfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.save_util import data_to_json, load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from tunerl.errors import cause_of
from tunerl.runs.trial_store import MODEL_FILE, NORMALIZER_FILE
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import SpecError
from tunerl.training import archive, folding, holding, muting
from tunerl.training.action_scaling import ActionScale, action_scale_of
from tunerl.training.description import Description
from tunerl.training.isolation import Generators
from tunerl.training.models import Blueprint, algorithm_class, is_off_policy, weights
from tunerl.training.policy_runner import Held, PolicyRunner
from tunerl.training.replayed_inputs import relabelled_keys_of_saved

_PROGRESS = {"num_timesteps", "_n_updates", "_n_calls", "_episode_num", "_current_progress_remaining"}
_PROGRESS |= {"exploration_rate"}
# Acting needs no replay buffer. One of images may not fit in memory, and HER's would ask for an env.
_NO_REPLAY: dict[str, Any] = {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
_NO_REPLAY |= {"n_steps": 1}
# The attribute in which a deployed model names the inputs that it ignores.
IGNORED_INPUTS = "ignored_inputs"


@dataclass(frozen=True)
class Snapshot:
    """A model and its normaliser at one step, as the bytes of model.zip and vecnormalize.pkl.

    `of` gives the form that training goes on from. `deployed` makes from that the form that people load.
    """

    model: bytes
    normalizer: bytes | None

    @classmethod
    def of(cls, model: BaseAlgorithm) -> "Snapshot":
        content = io.BytesIO()
        model.save(content, exclude=_unsaved_attributes(model))
        return cls(content.getvalue(), None).with_normalizer(model.get_vec_normalize_env())

    def with_normalizer(self, normalizer: VecNormalize | None) -> "Snapshot":
        if normalizer is None:
            return replace(self, normalizer=None)
        # Frozen, so that whoever loads it with plain SB3 gets raw rewards and statistics that stay put.
        frozen = _copy_with(normalizer, training=False, norm_reward=False)
        # SB3's pickling deletes these, and one that was unpickled lacks them.
        vars(frozen).update(class_attributes={}, returns=None)
        return replace(self, normalizer=pickle.dumps(frozen))

    @classmethod
    def read(cls, folder: Path) -> "Snapshot":
        statistics = folder / NORMALIZER_FILE
        return cls(
            (folder / MODEL_FILE).read_bytes(), statistics.read_bytes() if statistics.exists() else None
        )

    @property
    def is_whole(self) -> bool:
        """Whether the model and the normaliser are complete, and not read from a truncated file."""
        has_normalizer = self.normalizer is None or self.normalizer.endswith(pickle.STOP)
        return zipfile.is_zipfile(self._archive()) and has_normalizer

    @property
    def attributes(self) -> dict[str, Any]:
        """The model's attributes that are plain data."""
        return archive.read_attributes(self.model)

    @property
    def lacks_normalizer(self) -> bool:
        """Whether the model says that it takes normalised observations, and has come without their statistics."""
        attributes = self.attributes
        description = Description.among(attributes)
        is_normalized = description is not None and description.has_normalized_observations
        return is_normalized and self.normalizer is None and folding.STATISTICS not in attributes

    def deployed(self, config: TrainConfig, runner: PolicyRunner) -> "Snapshot":
        """The snapshot that acts as the runner does in an evaluation, folded if `env.fold_normalize` is set."""
        snapshot = self._naming_ignored(config, runner.normalizer, runner.held)
        if runner.held:
            hold = partial(holding.hold, policy=runner.model.policy, held=runner.held)
            snapshot = replace(snapshot, model=archive.edit(snapshot.model, {}, hold))
        normalizer = runner.normalizer
        if runner.action_scale is not None:
            snapshot = snapshot._in_env_units(runner.action_scale)
            normalizer = normalizer and _copy_with(normalizer, action_space=runner.action_scale.env_space)
        return snapshot._with_or_folding(config, normalizer)

    def _in_env_units(self, scale: ActionScale) -> "Snapshot":
        attributes = json.loads(data_to_json({"action_space": scale.env_space}))
        return replace(self, model=archive.edit(self.model, attributes, scale.fold))

    def exported(self, config: TrainConfig) -> "Snapshot":
        """A stored best model in its deployed form. Only runs of journal formats 1 and 2 have stored another."""
        if self.normalizer is None:
            return self
        normalizer = pickle.loads(self.normalizer)
        kept = relabelled_keys_of_saved(self.attributes, muting.statistics_of(normalizer))
        normalizer = muting.with_muted_inputs(normalizer, kept=kept)
        return self._naming_ignored(config, normalizer, {})._with_or_folding(config, normalizer)

    def _naming_ignored(self, config: TrainConfig, normalizer: VecNormalize | None, held: Held) -> "Snapshot":
        frames = config.env.frames
        names = []
        for key, statistics in muting.statistics_of(normalizer).items():
            names += _input_names(key, muting.is_muted(statistics), frames if is_off_policy(config) else 1)
        for key, (mask, _) in held.items():
            names += _input_names(key, mask, frames)
        if not names or IGNORED_INPUTS in self.attributes:
            return self
        return replace(self, model=archive.edit(self.model, {IGNORED_INPUTS: names}))

    def _with_or_folding(self, config: TrainConfig, normalizer: Any) -> "Snapshot":
        """The model with this normaliser beside it, or folded into it if the config asks and that is exact."""
        if normalizer is None or not config.env.fold_normalize:
            return self.with_normalizer(normalizer)
        if not normalizer.norm_obs:
            return self.with_normalizer(None)
        statistics = normalizer.obs_rms
        if folding.loses_precision(statistics):
            return self.with_normalizer(normalizer)
        deviation = np.where(
            muting.is_muted(statistics), np.inf, np.sqrt(statistics.var + normalizer.epsilon)
        )
        attributes = {
            folding.STATISTICS: _as_plain_data(statistics),
            folding.RETURN_STATISTICS: _as_plain_data(normalizer.ret_rms),
        }
        fold = partial(folding.fold, mean=statistics.mean, deviation=deviation)
        return Snapshot(archive.edit(self.model, attributes, fold), None)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MODEL_FILE).write_bytes(self.model)
        if self.normalizer is None:
            (folder / NORMALIZER_FILE).unlink(missing_ok=True)
        else:
            (folder / NORMALIZER_FILE).write_bytes(self.normalizer)

    def _archive(self) -> io.BytesIO:
        return io.BytesIO(self.model)

    def runner(self, config: TrainConfig) -> PolicyRunner:
        """The runner of a model that was trained with this config."""
        return self.load(algorithm_class(config), config.env.frames, is_off_policy(config))

    def load(self, algorithm: type[BaseAlgorithm], frames: int, normalize_stack: bool) -> PolicyRunner:
        """Loads the model with plain SB3 on the CPU, as a user of the export would, and returns its runner."""
        replaced = _NO_REPLAY if issubclass(algorithm, OffPolicyAlgorithm) else None
        with Generators(0).active():  # loading reseeds the global generators
            model = algorithm.load(self._archive(), device="cpu", custom_objects=replaced)
        normalizer = pickle.loads(self.normalizer) if self.normalizer else None
        return PolicyRunner(model, normalizer, frames, normalize_stack)

    def resume(self, blueprint: Blueprint, config: TrainConfig, seed: int) -> BaseAlgorithm:
        """Builds a model that continues training from this snapshot, with the blueprint's hyperparameters.

        SB3's `load` would keep some old values alive, such as a fixed entropy coefficient and the discount of
        an n-step buffer. So a new model is built, and what was learnt is copied in. That takes knowing where
        an algorithm keeps its state, so any other class goes through `load`.
        """
        self._copy_statistics(blueprint.env)
        if config.algo not in ALGORITHMS:
            values = {k: v for k, v in blueprint.kwargs.items() if not k.endswith(("_kwargs", "_class"))}
            loaded = blueprint.model_class.load(self._archive(), blueprint.env, blueprint.device, **values)
            if blueprint.device != "cpu":
                loaded.set_parameters(self._read_on_cpu()[1], exact_match=False)
            return loaded
        model: Any = blueprint.build(seed)
        data, parameters, variables = self._read_on_cpu()
        # SAC has an optimiser for its entropy coefficient only while that is `auto`.
        shared = {name: parameters[name] for name in model.get_parameters() if name in parameters}
        model.set_parameters(shared, exact_match=False)
        vars(model).update({k: v for k, v in (data or {}).items() if k in _PROGRESS})
        if (
            log_ent_coef := (variables or {}).get("log_ent_coef")
        ) is not None and model.log_ent_coef is not None:
            model.log_ent_coef.data.copy_(log_ent_coef.data)
        _refresh_flat_weights(model)
        return model

    def _read_on_cpu(self) -> tuple[Any, Any, Any]:
        """The attributes, the parameters and the other tensors.

        An optimiser moves its state to its weights' device, but for its count of steps. If that lay on a GPU, each
        update would wait for it.
        """
        return load_from_zip_file(self._archive(), device="cpu")

    def settings(self, source: str | None) -> dict[str, Any]:
        """The attributes that SB3 has saved beside the weights."""
        try:
            with warnings.catch_warnings(
                action="ignore"
            ):  # SB3 warns of a schedule pickled by another Python
                return self._read_on_cpu()[0] or {}
        except Exception as error:
            raise SpecError(
                ("init_from",), f"can't be loaded ({cause_of(error)}). Name a whole SB3 model.", source
            ) from None

    def initialise(self, model: Any, source: str) -> None:
        """Copies the weights and normaliser statistics into a new model, but not the optimiser or the counters."""
        if not list(weights(model)):
            problem = "needs a policy whose weights are PyTorch's, and this algorithm's are not. Remove it."
            raise SpecError(("init_from",), problem, source)
        try:
            _, parameters, _ = load_from_zip_file(self._archive(), load_data=False, device="cpu")
            model.policy.load_state_dict(parameters["policy"])
            self._copy_statistics(model.get_env())
            self._unfold_into(model)
            if (scale := action_scale_of(model)) is not None:
                scale.unfold(model.policy.state_dict())
            for statistics in muting.statistics_of(model.get_vec_normalize_env()).values():
                statistics.var = muting.unmuted_variance(statistics)
        except (RuntimeError, KeyError, ValueError) as error:
            detail = " ".join(str(error).split())[:200]
            problem = f"does not fit this model ({detail}). Use the algorithm, env and net_arch that made it."
            raise SpecError(("init_from",), problem, source) from None
        _refresh_flat_weights(model)

    def _unfold_into(self, model: Any) -> None:
        """Undoes any folding in the loaded weights, if `model` is to train on normalised observations."""
        normalizer = model.get_vec_normalize_env()
        if normalizer is None or not normalizer.norm_obs:
            return
        attributes = self.attributes
        if folding.STATISTICS not in attributes:
            return
        statistics = normalizer.obs_rms
        _restore(statistics, attributes[folding.STATISTICS])
        _restore(normalizer.ret_rms, attributes.get(folding.RETURN_STATISTICS, {}))
        folding.unfold(
            model.policy.state_dict(), statistics.mean, np.sqrt(statistics.var + normalizer.epsilon)
        )

    def _copy_statistics(self, env: VecEnv) -> None:
        normalizer = unwrap_vec_normalize(env)
        if normalizer is not None and self.normalizer is not None:
            saved = vars(pickle.loads(self.normalizer))
            vars(normalizer).update(
                {k: copy.deepcopy(saved[k]) for k in ("obs_rms", "ret_rms") if k in saved}
            )


def load_pretrained(init_from: str | None) -> Snapshot | None:
    """Reads the `init_from` model from a folder or file. An export's model.zip comes with the normaliser beside it."""
    if init_from is None:
        return None
    path = Path(init_from).expanduser()
    folder = path.parent if path.name == MODEL_FILE else path
    try:
        return Snapshot.read(folder) if folder.is_dir() else Snapshot(path.read_bytes(), None)
    except OSError as error:
        problem = f"can't read {error.filename}: {error.strerror}. Name an export folder or an SB3 zip."
        raise SpecError(("init_from",), problem, init_from) from None


def _unsaved_attributes(model: BaseAlgorithm) -> list[str]:
    """The attributes that SB3 would save to no good, and makes anew when it loads the model."""
    names = []
    # SB3 chooses this class itself from `n_steps`. Finding it in a file, it warns that `n_steps` is ignored.
    buffer_class = getattr(model, "replay_buffer_class", None)
    if getattr(model, "n_steps", 1) != 1 and getattr(buffer_class, "__name__", None) == "NStepReplayBuffer":
        names.append("replay_buffer_class")
    # ARS's flat copy of its weights is pickled with its device, so a machine without a GPU could not read it.
    if isinstance(flat := getattr(model, "weights", None), torch.Tensor) and not flat.is_cpu:
        names.append("weights")
    return names


def _copy_with(normalizer: VecNormalize, **attributes: Any) -> VecNormalize:
    """A shallow copy with these attributes. `copy.copy` would go through SB3's pickling, which drops some."""
    changed = VecNormalize.__new__(VecNormalize)
    vars(changed).update(vars(normalizer), **attributes)
    return changed


def _input_names(key: Any, mask: np.ndarray, frames: int) -> list[str]:
    """The inputs of an observation that are flagged in all its stacked frames, as in `observation['arm'][3]`."""
    if frames > 1:
        if mask.ndim > 2:
            return []  # The frames of an image may lie along its first axis.
        mask = np.all(np.split(mask, frames, axis=-1), axis=0)
    part = "observation" if key is None else f"observation[{key!r}]"
    return [f"{part}{index or ''}" for index in np.argwhere(mask).tolist()]


def _as_plain_data(statistics: RunningMeanStd) -> dict[str, Any]:
    variance = muting.unmuted_variance(statistics)
    return {"mean": statistics.mean.tolist(), "var": variance.tolist(), "count": float(statistics.count)}


def _restore(statistics: RunningMeanStd, data: dict[str, Any]) -> None:
    vars(statistics).update({name: np.array(value)[()] for name, value in data.items()})


def _refresh_flat_weights(model: Any) -> None:
    """Updates the flat copy of the policy's weights that ARS trains."""
    if isinstance(getattr(model, "weights", None), torch.Tensor):
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
