"""A Ray cluster of two nodes on loopback. Writes down how to reach it, and lasts until its input ends."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

from ray._private import ray_constants
from ray._private.node import Node
from ray._private.parameter import RayParams

from tunerl.execution.local_ray import LocalHead
from tunerl.processes import janitor
from tunerl.processes.scoped import environment, replaced

with closing(LocalHead(cpus=1, gpus=0, dashboard=False)) as local, local.joined() as head:
    folder = os.environ["RAY_TMPDIR"]
    supply = {"num_cpus": 1, "object_store_memory": 80 * 2**20}
    # A node unpacks the shipped files anew, and in a shared folder would delete those of the other.
    own_files = replaced(ray_constants, "DEFAULT_RUNTIME_ENV_DIR_NAME", "runtime_resources_second")
    with environment(**{janitor.MARKER: folder}, TMPDIR=folder, SPT_NOENV="1", SECOND_NODE="1"), own_files:
        parameters = RayParams(gcs_address=head.address, node_ip_address="127.0.0.1", **supply)
        second = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
    Path(sys.argv[1]).write_text(json.dumps({"address": head.address, "token": head.token}))
    print("ready", flush=True)
    sys.stdin.read()
