#!/bin/bash
# A search on the nodes of a Slurm job. If it outlasts the time limit, it stops in good order and goes on in the next job.
#
#     sbatch slurm.sh space.yaml "$SCRATCH/reach" [more options of tunerl search]
#
# Submit it with tunerl on your PATH. The run's folder must be on a disk that the first node of each job sees.
# The job's exit status is tunerl's, or 1 if Ray does not start.
#
#SBATCH --job-name=tunerl
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --requeue
# The job goes on if one of the other nodes fails.
#SBATCH --no-kill
#SBATCH --open-mode=append
# With B:, only this script gets the warning, so Ray lives while the trials are saved. It may come a minute early.
#SBATCH --signal=B:USR1@120
set -euo pipefail

space=${1:?usage: sbatch slurm.sh SPACE RUN}
run=${2:?usage: sbatch slurm.sh SPACE RUN}
shift 2
most_jobs=${MOST_JOBS:-10}
seconds_for_nodes=300

search_pid=
is_out_of_time=false
stop_search() {
  if [[ $search_pid ]]; then kill -TERM "$search_pid" 2>/dev/null || true; fi
}
trap 'is_out_of_time=true; stop_search' USR1
# scancel signals tunerl too, and this script only waits for it.
trap '[[ $search_pid ]] || exit 130' TERM
# Not `ray stop`, which would also end your other Rays on these nodes.
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

# Each job has its own token, port and temp folder, so that jobs can share a node. srun passes the variables on.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/tmp/ray-$UID-$SLURM_JOB_ID
head_ip=$(python -c 'import socket; print(socket.gethostbyname(socket.gethostname()))')
port=$((20000 + SLURM_JOB_ID % 10000))
address=$head_ip:$port

# Ray would go by the whole machine, and not by the job's share of it.
node=(--block --num-cpus "$SLURM_CPUS_PER_TASK" --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
if ((megabytes)); then
  object_store=$((megabytes / 10))
  for_trials=$((megabytes - object_store - 1500))  # the rest is for Ray and the search itself
  node+=(--object-store-memory $((object_store << 20)) --memory $((for_trials << 20)))
fi

# Waits until the cluster has so many nodes. It fails if one has failed to start, or the time for that has passed.
wait_for_nodes() {
  timeout --kill-after 2 "$seconds_for_nodes" python - "$address" "$1" <<'END' &
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR", log_to_driver=False)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
END
  local waiting=$!
  while kill -0 $waiting 2>/dev/null; do
    for pid in "${ray_pids[@]}"; do
      kill -0 "$pid" 2>/dev/null || { echo "Ray did not start." >&2; exit 1; }
    done
    sleep 1
  done
  wait $waiting || { echo "Ray's nodes did not join within $seconds_for_nodes s." >&2; exit 1; }
}

ray start --head --node-ip-address "$head_ip" --port "$port" --include-dashboard false "${node[@]}" >/dev/null &
ray_pids=($!)
wait_for_nodes 1
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  # With --no-kill and --wait=0, the loss of one node leaves the others at work.
  srun --nodes "$others" --ntasks "$others" --exclude "$SLURMD_NODENAME" --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    --no-kill --wait=0 --kill-on-bad-exit=0 ray start --address "$address" "${node[@]}" >/dev/null &
  ray_pids+=($!)
  wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

status=130
if ! $is_out_of_time; then
  if [[ -e $run/journal.jsonl ]]; then
    tunerl resume "$run" --address "$address" &
  else
    tunerl search "$space" --out "$run" --address "$address" "$@" &
  fi
  search_pid=$!
  # A signal ends a `wait` early.
  while kill -0 "$search_pid" 2>/dev/null; do wait "$search_pid" || true; done
  wait "$search_pid" && status=0 || status=$?
fi

if $is_out_of_time && ((status > 128)); then
  if ((${SLURM_RESTART_COUNT:-0} + 1 < most_jobs)); then
    echo "The time limit is near. The search goes on in the next job."
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "The search is not finished after $most_jobs jobs. Submit this script again to go on." >&2
  fi
fi
exit "$status"
