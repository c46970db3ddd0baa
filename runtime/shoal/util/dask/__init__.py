"""A Dask scheduler that runs each of a graph's tasks on the cluster. The names are Ray's."""

from shoal.util.dask.callbacks import ProgressBarCallback, RayDaskCallback
from shoal.util.dask.scheduler import (
    disable_dask_on_ray,
    enable_dask_on_ray,
    ray_dask_get,
    ray_dask_get_sync,
)

__all__ = [
    "ProgressBarCallback",
    "RayDaskCallback",
    "disable_dask_on_ray",
    "enable_dask_on_ray",
    "ray_dask_get",
    "ray_dask_get_sync",
]
