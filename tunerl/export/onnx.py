"""Adds policy.onnx to an export, after checking that it gives the same actions as `predict`."""

import io
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunerl.errors import InputError, missing_extra
from tunerl.export.folder import Export
from tunerl.files import write_atomically

if TYPE_CHECKING:
    import gymnasium as gym

    from tunerl.export.agent import Agent
    from tunerl.export.onnx_graph import PolicyGraph

ONNX_FILE = "policy.onnx"
_OPSET = 17
_STEPS_CHECKED = 200
_TOLERANCE = 1e-4
# Two nearly equal logits may swap places in another library's arithmetic.
_DISCRETE_MISMATCHES_ALLOWED = 1
_HEADING = "## ONNX"
_ADVICE = "Use model.zip with SB3 or tunerl.load instead."


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise missing_extra("ONNX export", "onnx")


def write_onnx(export: Export) -> Path:
    """Traces and checks the export's policy, writes policy.onnx and a README section, and returns the file's path."""
    require_onnx()
    from tunerl.checks.env_arguments import check_env_arguments
    from tunerl.envs.building import EnvBuilder
    from tunerl.envs.vec_wrappers import VecWrappers, seen_through
    from tunerl.export.agent import Agent
    from tunerl.export.onnx_graph import PolicyGraph
    from tunerl.training.isolation import Generators, compute_settings
    from tunerl.training.models import weights

    runner = export.runner()
    if not list(weights(runner.model)):
        raise _refusal(f"the policy of {export.config.algo} keeps its weights outside PyTorch")
    with export.code.entered(), export.origin.locating(), compute_settings(1), Generators(0).active():
        check_env_arguments(export.config)
        single = EnvBuilder.for_evaluation(export.config, export.code).build_unadapted()
        with seen_through(single, VecWrappers.for_evaluation(export.config.env)) as env:
            graph = PolicyGraph(runner, env.observation_space).eval()
            model = _trace(graph)
            _check_actions(model, graph, Agent(export.runner(), deterministic=True), env, export)
    write_atomically(export.path / ONNX_FILE, model)
    readme = export.path / "README.md"
    text = readme.read_text(encoding="utf-8") if readme.exists() else ""
    # A section from an earlier call is replaced.
    before = text.partition(f"\n{_HEADING}\n")[0]
    write_atomically(readme, f"{before}\n{_readme_section(graph, _input_names(model))}")
    return export.path / ONNX_FILE


def _refusal(reason: str) -> InputError:
    return InputError(f"This agent can't be exported to ONNX: {reason}. {_ADVICE}")


def _first_line(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:300].rstrip('.')}"


def _trace(graph: "PolicyGraph") -> bytes:
    import torch

    names = [graph_input.name for graph_input in graph.inputs]
    file = io.BytesIO()
    try:
        # The tracer warns of graph_input Python value that it takes as a constant. The check shows if one mattered.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            examples = tuple(torch.from_numpy(graph_input.example()) for graph_input in graph.inputs)
            torch.onnx.export(
                graph,
                examples,
                file,  # type: ignore[arg-type]
                input_names=names,
                output_names=graph.outputs,
                dynamic_axes={name: {0: "batch"} for name in names + graph.outputs},
                opset_version=_OPSET,
                dynamo=False,
            )
    except Exception as error:
        raise _refusal(f"PyTorch can't trace its policy ({_first_line(error)})") from error
    return file.getvalue()


def _check_actions(
    model: bytes, graph: "PolicyGraph", agent: "Agent", env: "gym.Env", export: Export
) -> None:
    """Plays the env with `predict`, and raises InputError if the graph's actions differ.

    The graph gets the same observations in a batch of two, which shows that its batch size is not fixed at one.
    """
    run = _start_session(model)
    states: dict[str, Any] = {}
    mismatches = 0
    done = True
    for step in range(_STEPS_CHECKED):
        if done:
            observation, _ = env.reset(seed=export.metrics["seed"] + step)
            states = {state.name: state.zeros(2) for state in graph.states}
            agent.reset()
        masks = env.get_wrapper_attr("action_masks")() if graph.masks else None
        batch = _batch_of_two(graph, observation, masks)
        actions, *next_states = run(batch | states)
        states = dict(zip(states, next_states, strict=True))

        # The agent gets the observation as it was rounded to the graph's types.
        rounded: Any = {part.name: batch[part.name][0] for part in graph.observations}
        if not isinstance(observation, dict):
            rounded = rounded["observation"]
        expected = agent.predict(rounded, deterministic=True, action_masks=masks)
        if not _actions_match(actions, expected):
            mismatches += 1
            if actions.dtype.kind == "f" or mismatches > _DISCRETE_MISMATCHES_ALLOWED:
                mismatch = f"at step {step} the graph gives {actions[0]} where predict gives {expected}"
                raise _refusal(f"{mismatch}. A policy that branches on its input can't be traced")
        observation, _, terminated, truncated, _ = env.step(expected)
        done = terminated or truncated


def _batch_of_two(graph: "PolicyGraph", observation: Any, masks: Any) -> dict[str, Any]:
    """The graph's inputs apart from its states, each with two copies of the same row."""
    import numpy as np

    values = dict(observation) if isinstance(observation, dict) else {"observation": observation}
    values |= {mask_input.name: masks for mask_input in graph.masks}
    batch = {}
    for graph_input in (*graph.observations, *graph.masks):
        row = np.asarray(values[graph_input.name], graph_input.dtype).reshape(1, *graph_input.shape)
        batch[graph_input.name] = row.repeat(2, axis=0)
    return batch


def _actions_match(actions: Any, expected: Any) -> bool:
    import numpy as np

    scale = max(1.0, float(np.abs(expected).max()))
    if actions.shape != (2, *np.shape(expected)):
        return False
    return np.allclose(actions, expected, rtol=0, atol=_TOLERANCE * scale)


def _start_session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise _refusal(f"onnxruntime can't load the graph ({_first_line(error)})") from error
    used = _input_names(model)

    def run(inputs: dict[str, Any]) -> list[Any]:
        try:
            return session.run(None, {name: value for name, value in inputs.items() if name in used})
        except Exception as error:
            raise _refusal(f"onnxruntime can't run the graph ({_first_line(error)})") from error

    return run


def _input_names(model: bytes) -> set[str]:
    """The names of the ONNX model's inputs. The tracer drops any input that no output depends on."""
    import onnx

    return {graph_input.name for graph_input in onnx.load_from_string(model).graph.input}


def _readme_section(graph: "PolicyGraph", used: set[str]) -> str:
    def source(name: str) -> str:
        if graph.masks and name == graph.masks[0].name:
            return "env.action_masks()"
        return f"observation[{name!r}]" if graph.takes_dict else "observation"

    entries = []
    for graph_input in graph.inputs:
        name = graph_input.name
        if graph_input not in graph.states and name in used:
            entries.append(f"{name!r}: np.array([{source(name)}], {graph_input.dtype!r})")
    pairs = ", ".join(entries)
    code = [
        "import numpy as np",
        "import onnxruntime",
        "",
        f"session = onnxruntime.InferenceSession({ONNX_FILE!r})",
    ]
    if graph.states:
        zeros = ", ".join(
            f"{state.name!r}: np.zeros({(1, *state.shape)}, {state.dtype!r})" for state in graph.states
        )
        code += ["# At the start of graph_input episode:", f"state = {{{zeros}}}", "# At graph_input step:"]
        code += [f"actions, *following = session.run(None, {{{pairs}}} | state)"]
        code += ["state = dict(zip(state, following))"]
    else:
        code += [f"[actions] = session.run(None, {{{pairs}}})"]
    lines = [
        _HEADING,
        "",
        f"`{ONNX_FILE}` takes a batch of the wrapped env's raw observations, and gives the deterministic actions. "
        "Normalisation, and the scaling and clipping of actions, are inside the graph. It matched `predict` "
        f"over {_STEPS_CHECKED} steps of the env.",
        "",
        "```python",
        *code,
        "action = actions[0]",
        "```",
    ]
    return "\n".join(lines) + "\n"
