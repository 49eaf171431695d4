"""Takes snapshots of a model and its normaliser, and loads, exports or resumes from them."""

import copy
import io
import json
import pickle
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from tunerl.errors import cause_of
from tunerl.runs.trial_store import MODEL_FILE, NORMALIZER_FILE
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import SpecError
from tunerl.training import folding
from tunerl.training.isolation import Generators
from tunerl.training.models import Blueprint, algorithm_class, is_off_policy, weights
from tunerl.training.policy_runner import PolicyRunner

_PROGRESS = {"num_timesteps", "_n_updates", "_n_calls", "_episode_num", "_current_progress_remaining"}
_PROGRESS |= {"exploration_rate"}
# Acting needs no replay buffer. One of images may not fit in memory, and HER's would ask for an env.
_NO_REPLAY: dict[str, Any] = {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
_NO_REPLAY |= {"n_steps": 1}


@dataclass(frozen=True)
class Snapshot:
    """A model and its normaliser at one step, as the bytes of model.zip and vecnormalize.pkl."""

    model: bytes
    normalizer: bytes | None

    @classmethod
    def of(cls, model: BaseAlgorithm) -> "Snapshot":
        archive = io.BytesIO()
        model.save(archive)
        normalizer = model.get_vec_normalize_env()
        if normalizer is None:
            return cls(archive.getvalue(), None)
        # Frozen, so that whoever loads it with plain SB3 gets raw rewards and statistics that stay put.
        frozen = VecNormalize.__new__(VecNormalize)
        vars(frozen).update(vars(normalizer), training=False, norm_reward=False)
        return cls(archive.getvalue(), pickle.dumps(frozen))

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

    def exported(self, config: TrainConfig) -> "Snapshot":
        """The snapshot to export: with the normaliser folded into the model if `env.fold_normalize` is set."""
        return self._folded(config) if config.env.fold_normalize else self

    def folds_badly(self, config: TrainConfig) -> bool:
        """Whether rounding would make the exported model act unlike this one."""
        normalizer = pickle.loads(self.normalizer) if self.normalizer and config.env.fold_normalize else None
        return normalizer is not None and normalizer.norm_obs and folding.loses_precision(normalizer.obs_rms)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MODEL_FILE).write_bytes(self.model)
        if self.normalizer is not None:
            (folder / NORMALIZER_FILE).write_bytes(self.normalizer)

    def _archive(self) -> io.BytesIO:
        return io.BytesIO(self.model)

    def runner(self, config: TrainConfig) -> PolicyRunner:
        """Loads the model with plain SB3 on the CPU, as a user of the export would, and returns its runner."""
        off_policy = is_off_policy(config)
        replaced = _NO_REPLAY if off_policy else None
        with Generators(0).active():  # loading reseeds the global generators
            model = algorithm_class(config).load(self._archive(), device="cpu", custom_objects=replaced)
        normalizer = pickle.loads(self.normalizer) if self.normalizer else None
        return PolicyRunner(model, normalizer, config.env.frames, normalize_stack=off_policy)

    def _folded(self, config: TrainConfig) -> "Snapshot":
        """A snapshot with the normaliser folded into the model, which then takes raw observations."""
        normalizer = pickle.loads(self.normalizer) if self.normalizer else None
        if normalizer is None or not normalizer.norm_obs:
            return Snapshot(self.model, None)
        with Generators(0).active():
            model = algorithm_class(config).load(self._archive(), device="cpu")
        mean, variance, count = (getattr(normalizer.obs_rms, name) for name in ("mean", "var", "count"))
        folding.fold(model.policy, mean, np.sqrt(variance + normalizer.epsilon))
        statistics = {"mean": mean.tolist(), "var": variance.tolist(), "count": float(count)}
        setattr(model, folding.STATISTICS, statistics)
        return Snapshot.of(model)

    def resume(self, blueprint: Blueprint, config: TrainConfig, seed: int) -> BaseAlgorithm:
        """Builds a model that continues training from this snapshot, with the blueprint's hyperparameters.

        SB3's `load` would keep some old values alive, such as a fixed entropy coefficient and the discount of
        an n-step buffer. So a new model is built, and what was learnt is copied in. That takes knowing where
        an algorithm keeps its state, so any other class goes through `load`.
        """
        self._copy_statistics(blueprint.env)
        if config.algo not in ALGORITHMS:
            values = {k: v for k, v in blueprint.kwargs.items() if not k.endswith(("_kwargs", "_class"))}
            return blueprint.model_class.load(self._archive(), blueprint.env, blueprint.device, **values)
        model: Any = blueprint.build(seed)
        data, parameters, variables = load_from_zip_file(self._archive(), device=model.device)
        # SAC has an optimiser for its entropy coefficient only while that is `auto`.
        shared = {name: parameters[name] for name in model.get_parameters() if name in parameters}
        model.set_parameters(shared, exact_match=False, device=model.device)
        vars(model).update({k: v for k, v in (data or {}).items() if k in _PROGRESS})
        if (
            log_ent_coef := (variables or {}).get("log_ent_coef")
        ) is not None and model.log_ent_coef is not None:
            model.log_ent_coef.data.copy_(log_ent_coef.data)
        _refresh_flat_weights(model)
        return model

    def settings(self, source: str | None) -> dict[str, Any]:
        """The attributes that SB3 has saved beside the weights."""
        try:
            with warnings.catch_warnings(
                action="ignore"
            ):  # SB3 warns of a schedule pickled by another Python
                return load_from_zip_file(self._archive(), device="cpu")[0] or {}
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
            _, parameters, _ = load_from_zip_file(self._archive(), load_data=False, device=model.device)
            model.policy.load_state_dict(parameters["policy"])
            self._copy_statistics(model.get_env())
            self._unfold_into(model)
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
        with zipfile.ZipFile(self._archive()) as archive:  # SB3's reader would unpickle all the rest
            data = json.loads(archive.read("data"))
        if statistics := data.get(folding.STATISTICS):
            vars(normalizer.obs_rms).update({name: np.array(value)[()] for name, value in statistics.items()})
            folding.unfold(
                model.policy, normalizer.obs_rms.mean, np.sqrt(normalizer.obs_rms.var + normalizer.epsilon)
            )

    def _copy_statistics(self, env: VecEnv) -> None:
        normalizer = unwrap_vec_normalize(env)
        if normalizer is not None and self.normalizer is not None:
            saved = vars(pickle.loads(self.normalizer))
            vars(normalizer).update(
                {k: copy.deepcopy(saved[k]) for k in ("obs_rms", "ret_rms") if k in saved}
            )


def pretrained(init_from: str | None) -> Snapshot | None:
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


def _refresh_flat_weights(model: Any) -> None:
    """Updates the flat copy of the policy's weights that ARS trains."""
    if isinstance(getattr(model, "weights", None), torch.Tensor):
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
