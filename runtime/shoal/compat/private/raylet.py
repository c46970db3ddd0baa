"""`ray._raylet`."""

from shoal.model.ids import ActorID, JobID, NodeID, PlacementGroupID, TaskID, WorkerID
from shoal.model.resources import NODE_ID_LABEL as RAY_NODE_ID_KEY
from shoal.worker.generator import DynamicObjectRefGenerator, ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef

__all__ = [
    "RAY_NODE_ID_KEY",
    "ActorID",
    "DynamicObjectRefGenerator",
    "JobID",
    "NodeID",
    "ObjectRef",
    "ObjectRefGenerator",
    "PlacementGroupID",
    "TaskID",
    "WorkerID",
]
