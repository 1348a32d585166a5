"""A real Ray node on loopback. Prints its two addresses, and stops when standard input ends."""

import socket
import sys
import time

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this server asks cloud metadata addresses
# which provider it runs on. Tasks do not need it.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20}
node |= {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "include_dashboard": False}
with socket.create_server(("127.0.0.1", 0)) as free:
    node["ray_client_server_port"] = port = free.getsockname()[1]


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


cluster = Cluster(initialize_head=True, head_node_args=node)
try:
    deadline = time.monotonic() + 60
    while not is_listening() and time.monotonic() < deadline:
        time.sleep(0.1)
    print(cluster.address, f"ray://127.0.0.1:{port}", flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
