"""Ray nodes that keep to loopback. Run as a script, this is one of them.

`ray start` will not do. Even without the dashboard and usage statistics, its head starts a server that asks
the clouds' metadata addresses where it is. It also refuses a second node under ENVIRONMENT.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

LOOPBACK = "127.0.0.1"
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this makes loopback the node's address. Otherwise Ray finds one by a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "disabled",  # or a token may be written to the home folder
    "RAY_memory_monitor_refresh_ms": "0",  # other tests fill the memory too
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}


class Node:
    """Its processes are found as descendants of the one that is started here, never by their names."""

    def __init__(self, name, folder, head=None, environment=(), **options):
        options |= {"node_name": name, "temp_dir": str(folder), "gcs_address": head and head.address}
        # Without PYTHONPATH and in another folder, so that our code is not simply there.
        own = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__, json.dumps(options)],
            env=own | ENVIRONMENT | {"NODE": name} | dict(environment),
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address.startswith(f"{LOOPBACK}:")

    def processes(self):
        import psutil  # Ray brings it

        if self.process.poll() is not None:
            return []
        first = psutil.Process(self.process.pid)
        return [first, *first.children(recursive=True)]

    def hosts(self):
        """Those that its sockets are bound or connected to."""
        import psutil

        ends = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                ends += [end for own in process.net_connections() for end in (own.laddr, own.raddr) if end]
        return {end.ip.removeprefix("::ffff:") for end in ends}

    def kill(self):
        for process in self.processes():
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close(), self.process.stdout.close()


def serve(options):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    Node.start_api_server = lambda *_, **__: None
    defaults = {
        "node_ip_address": LOOPBACK,
        "num_cpus": 1,
        "num_gpus": 0,
        "resources": {"TPU": 0},  # a TPU that it found would be looked up in the cloud's metadata
        "object_store_memory": 80 << 20,
        "include_dashboard": False,
        "include_log_monitor": False,
        "dashboard_agent_listen_port": 0,
        "no_monitor": True,  # the autoscaler
    }
    node = Node(RayParams(**defaults | options), head=not options["gcs_address"])
    print(node.gcs_address, flush=True)
    sys.stdin.read()  # until the tests end, however they do


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
