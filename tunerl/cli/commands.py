"""The commands and their options."""

import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

import tunerl
from tunerl.api.results import Trained
from tunerl.api.train import describe_training
from tunerl.cli import output, steering
from tunerl.cli.init import init
from tunerl.cli.verbose import Verbose
from tunerl.processes.supervision import run_supervised
from tunerl.report import summary
from tunerl.report.command_lines import format_path
from tunerl.report.run_summary import RunSummary
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run

app = typer.Typer(
    help="Hyperparameter search for Stable-Baselines3, on Ray Tune.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Space = Annotated[Path, typer.Argument(metavar="SPACE", help="A space file.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in search.trials=10."),
]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run on this Ray cluster.")]
Dashboard = Annotated[
    bool, typer.Option("--dashboard", help="Serve the live report, TensorBoard and Ray's dashboard.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


@app.callback()
def _before_any_command(verbose: Verbose = False) -> None:
    pass


@app.command()
def search(
    space: Space,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="By default a new folder under results/.")
    ] = None,
    overrides: Overrides = None,
    warm_start: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="Begin with an earlier run's best configs.")
    ] = None,
    address: Address = None,
    dashboard: Dashboard = False,
    verbose: Verbose = False,
) -> None:
    """Search for the best agent or the best settings, and export the best model."""
    with output.stdout_reserved():
        tunerl.search(
            space,
            out,
            overrides=overrides or (),
            warm_start=warm_start or (),
            address=address,
            dashboard=dashboard,
        )


@app.command()
def resume(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or the URL of a run's mirror.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With a URL: the folder to fetch the run into.")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="A new, larger total of trials.")] = None,
    time_budget: Annotated[str | None, typer.Option(metavar="T", help="Time from now, as in 30m.")] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the crashed and timed-out trainings again.")
    ] = False,
    allow_changed_env: Annotated[
        bool, typer.Option("--allow-changed-env", help="Go on though the env or other code has changed.")
    ] = False,
    address: Address = None,
    dashboard: Dashboard = False,
    verbose: Verbose = False,
) -> None:
    """Continue a run after any interruption, or extend it."""
    with output.stdout_reserved():
        resumed = tunerl.resume(
            run,
            out,
            trials=trials,
            time_budget=time_budget,
            retry_failed=retry_failed,
            allow_changed_env=allow_changed_env,
            address=address,
            dashboard=dashboard,
        )
    if RunFolder(resumed.path).is_flat:
        _print_training(describe_training(resumed.path), out or Path(run))


@app.command()
def check(
    space: Space,
    overrides: Overrides = None,
    cores: Annotated[
        int | None, typer.Option(metavar="N", help="Plan for a machine or a cluster with N cores.")
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Validate a space, try its env, and estimate time and disk."""
    with output.stdout_reserved():
        result = tunerl.check(space, overrides=overrides or (), cores=cores, progress=True)
    if json:
        output.print_json(result)
    else:
        output.print_check(result)


app.command()(init)


@app.command()
def train(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A file with fixed values, or an export.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default a new folder under results/.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="By default the config's seed, or 0.")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Train N seeds side by side.")] = None,
    time_budget: Annotated[
        str | None, typer.Option(metavar="T", help="Train for this long, as in 30m.")
    ] = None,
    overrides: Overrides = None,
    address: Address = None,
    dashboard: Dashboard = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train one config, on one seed or on many."""
    with output.stdout_reserved():
        trained = tunerl.train(
            config,
            out,
            seed=seed,
            seeds=seeds,
            time_budget=time_budget,
            overrides=overrides or (),
            address=address,
            dashboard=dashboard,
        )
    if json:
        output.print_json(trained)
    elif "metrics" in trained:
        _print_training(trained, out)


def _print_training(trained: Trained, typed_path: Path | None) -> None:
    output.print_training(trained, str(typed_path or format_path(Path(trained["path"]))))


@app.command()
def compare(
    folders: Annotated[
        list[Path], typer.Argument(metavar="A B ...", help="Runs, or folders of train --seeds.")
    ],
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="TEXT", help="A name for each folder, in their order."),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the figures and the table here.")
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Compare the test scores of runs and of sets of seeds."""
    compared = tunerl.compare(*folders, names=names, to=to)
    if json:
        output.print_json(compared)
    else:
        output.print_comparison(compared)
    output.print_warnings(compared["warnings"])


@app.command()
def status(run: RunPath, json: Json = False, verbose: Verbose = False) -> None:
    """Show the leaderboard of a live or ended run."""
    state = read_run(run)
    if json:
        output.print_json(RunSummary(state, run.resolve()).to_json())
    else:
        output.print_status(state, RunFolder(run.resolve()))


app.command()(steering.add)
app.command()(steering.stop)
app.command()(steering.finish)


@app.command()
def export(
    run: RunPath,
    to: Annotated[Path, typer.Option(metavar="DIR", help="The folder to make.")],
    trial: Annotated[
        str | None, typer.Option(metavar="ID", help="This trial in place of the winner.")
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="K", help="The K best, in subfolders by rank.")] = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write policy.onnx.")] = False,
    verbose: Verbose = False,
) -> None:
    """Export a run's best model as a folder that plain SB3 loads."""
    with output.stdout_reserved():
        folder = tunerl.open_run(run).export(to, trial=trial, top=top, onnx=onnx)
    exports = [folder]
    if top is not None:
        exports = sorted(folder.iterdir(), key=lambda path: int(path.name))
    for exported in exports:
        output.print_lines(f"Exported to {format_path(exported)}")


@app.command()
def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An export folder.")],
    episodes: Annotated[int | None, typer.Option(metavar="N", help="By default as in metrics.json.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Episode i is seeded with N + i.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Record a video: .mp4 or .gif.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the env, as in env.kwargs.g=12."),
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Score an export."""
    with output.stdout_reserved():
        metrics = run_supervised(
            "Evaluation",
            lambda: tunerl.evaluate(
                folder, episodes=episodes, seed=seed, video=video, overrides=overrides or ()
            ),
        )
    if json:
        output.print_json(metrics)
    else:
        output.print_lines(*output.score_lines(metrics), *([f"Video: {video}"] if video else []))


@app.command()
def report(run: RunPath, verbose: Verbose = False) -> None:
    """Write RUN/report.html, one file that works offline."""
    output.print_lines(format_path(tunerl.open_run(run).report()))


@app.command()
def dashboard(
    path: Annotated[Path, typer.Argument(metavar="[RUN]", help="A run, or a folder of runs.")] = Path(
        "results"
    ),
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="A port on loopback.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Serve the report live, with TensorBoard beside it."""
    from tunerl.report.dashboard import serving

    if not path.is_dir():
        raise tunerl.InputError(f"{path} is not a folder. Name a run, or a folder of runs.")
    with serving(path, port, sys.stdout) as served:
        output.print_lines(*summary.addresses(served), "Stop with Ctrl-C.")
        threading.Event().wait()
