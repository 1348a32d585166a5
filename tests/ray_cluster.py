"""Two real Ray nodes on loopback. Prints their address, and stops when standard input ends."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this server asks cloud metadata addresses
# which provider it runs on. Tasks do not need it.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20}
node |= {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=node)
try:
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
