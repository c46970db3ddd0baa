"""`ray._raylet`."""

from shoal.model.ids import ActorID, JobID, NodeID, PlacementGroupID, TaskID, WorkerID
from shoal.model.resources import IMPLICIT_PREFIX as IMPLICIT_RESOURCE_PREFIX
from shoal.model.resources import NODE_ID_LABEL as RAY_NODE_ID_KEY
from shoal.model.resources import UNIT as RESOURCE_UNIT_SCALING
from shoal.scheduling.labels import matches
from shoal.worker.execution.yield_stats import StreamingGeneratorStats
from shoal.worker.generator import DynamicObjectRefGenerator, ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef

__all__ = [
    "IMPLICIT_RESOURCE_PREFIX",
    "RAY_NODE_ID_KEY",
    "RESOURCE_UNIT_SCALING",
    "ActorID",
    "DynamicObjectRefGenerator",
    "JobID",
    "NodeID",
    "ObjectRef",
    "ObjectRefGenerator",
    "PlacementGroupID",
    "StreamingGeneratorStats",
    "TaskID",
    "WorkerID",
]

GRPC_STATUS_CODE_RESOURCE_EXHAUSTED = 8  # as gRPC numbers it


def node_labels_match_selector(labels: dict[str, str], selector: dict[str, str]) -> bool:
    return matches(tuple(selector.items()), labels)
