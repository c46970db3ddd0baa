"""`ray.util.get_node_instance_id`."""

import os


def get_node_instance_id() -> str:
    """The machine's name with its provider, if whoever started the node has given it."""
    return os.environ.get("RAY_CLOUD_INSTANCE_ID", "")
