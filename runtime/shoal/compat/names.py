"""Where each of Ray's modules comes from.

A module that is not listed is Shoal's own of that name, an empty package if it only holds listed
ones, or missing. Nothing else is ever loaded from Ray's wheel, and what is listed from the wheel
starts no process, loads no native code and asks no outside address.

The first source of a module is the module. Later ones supply the names that it lacks, and are
loaded only when such a name is asked for.
"""

from __future__ import annotations

from shoal.compat.sources import Absent, Library, Own, Private, Source, Wheel

_NO_TPUS = "It does not manage TPUs."
_ONLY_PYTHON = "It runs only Python."

ORIGINS: dict[str, list[Source]] = {
    # The libraries.
    "ray.air": [Library("Ray AIR", "train", "pandas", "pyarrow", "fsspec")],
    "ray.data": [Library("Ray Data", "data", "pandas", "pyarrow")],
    "ray.rllib": [Library("RLlib", "rllib", "pandas", "pyarrow", "fsspec", "gymnasium", "tree")],
    "ray.serve": [Library("Ray Serve", "serve", "fastapi", "uvicorn")],
    "ray.train": [Library("Ray Train", "train", "pandas", "pyarrow", "fsspec")],
    "ray.tune": [Library("Ray Tune", "tune", "pandas", "pyarrow", "fsspec")],
    # Plain Python that they build on.
    "ray._common.constants": [Wheel()],
    "ray._common.deprecation": [Wheel()],
    "ray._common.filters": [Wheel()],
    "ray._common.formatters": [Wheel()],
    "ray._common.logging_constants": [Wheel()],
    "ray._common.observability.annotation": [Wheel()],
    "ray._common.pydantic_compat": [Wheel()],
    "ray._common.ray_constants": [Wheel()],
    "ray._common.ray_option_utils": [Wheel()],
    "ray._common.retry": [Wheel()],
    "ray._common.runtime_env_package": [Wheel()],
    "ray._common.runtime_env_uri": [Wheel()],
    "ray._common.serialization": [Wheel()],
    "ray._common.signature": [Wheel()],
    "ray._common.utils": [Wheel()],
    "ray._private.arrow_serialization": [Wheel()],
    "ray._private.auto_init_hook": [Wheel()],
    "ray._private.dict": [Wheel()],
    "ray._private.event.export_event_logger": [Wheel()],
    "ray._private.inspect_util": [Wheel()],
    "ray._private.label_utils": [Wheel()],
    "ray._private.log": [Wheel()],
    "ray._private.protobuf_compat": [Wheel()],
    "ray._private.thirdparty.tabulate": [Wheel()],
    "ray._version": [Wheel()],
    "ray.autoscaler._private.cli_logger": [Wheel()],
    "ray.autoscaler._private.constants": [Wheel()],
    "ray.core.generated": [Wheel()],
    "ray.dag.base": [Wheel()],
    "ray.dag.format_utils": [Wheel()],
    "ray.dag.py_obj_scanner": [Wheel()],
    "ray.dashboard.modules.metrics.dashboards": [Wheel()],
    "ray.util.common": [Wheel()],
    "ray.util.iter": [Wheel()],
    "ray.util.iter_metrics": [Wheel()],
    "ray.util.serialization_addons": [Wheel()],
    "ray.util.timer": [Wheel()],
    "ray.widgets": [Wheel()],
    # Shoal's public modules, where Ray keeps private names in them or has them elsewhere.
    "ray": [
        Private("top_level", "__commit__", "logger"),
        Private("worker", "RESTORE_WORKER_MODE", "SCRIPT_MODE", "SPILL_WORKER_MODE", "WORKER_MODE"),
    ],
    "ray.cloudpickle": [Own("compat.pickling")],
    "ray.cloudpickle.cloudpickle": [Own("compat.pickling")],
    "ray.dashboard.modules.job.pydantic_models": [Own("job_submission.details")],
    "ray.scripts.scripts": [Own("cli")],
    "ray.util": [Own("util"), Private("cloud", "get_node_instance_id")],
    "ray.util.annotations": [Own("util.annotations"), Private("marks", "_mark_annotated")],
    "ray.util.debug": [Own("util.debug"), Wheel("Suspect", "_test_some_code_for_memory_leaks")],
    "ray.util.placement_group": [
        Own("util.placement_group"),
        Private("bundles", "_valid_resource_shape", "validate_placement_group"),
    ],
    "ray.util.scheduling_strategies": [
        Own("util.scheduling_strategies"),
        Private("bundles", "LabelMatchExpressionsT"),
    ],
    "ray.util.serialization": [
        Own("util.serialization"),
        Private("serializing", "StandaloneSerializationContext"),
    ],
    "ray.util.state.api": [Own("util.state")],
    "ray.util.state.common": [
        Own("util.state.rows"),
        Private("constants", "RAY_MAX_LIMIT_FROM_API_SERVER"),
    ],
    # Ray's insides, answered by Shoal.
    "ray._common.network_utils": [Private("addresses")],
    "ray._common.tls_utils": [Private("replica_ports")],
    "ray._common.usage.usage_lib": [Private("usage")],
    "ray._private.accelerators": [
        Private("accelerators"),
        Absent(_NO_TPUS, "TPUAcceleratorManager"),
    ],
    "ray._private.accelerators.amd_gpu": [Private("accelerators")],
    "ray._private.accelerators.hpu": [Private("accelerators")],
    "ray._private.accelerators.neuron": [Private("accelerators")],
    "ray._private.accelerators.npu": [Private("accelerators")],
    "ray._private.accelerators.nvidia_gpu": [Private("accelerators")],
    "ray._private.accelerators.tpu": [Private("tpu"), Absent(_NO_TPUS)],
    "ray._private.authentication.authentication_utils": [Private("authentication")],
    "ray._private.authentication.http_token_authentication": [
        Absent("It has its own tokens.", "start_metrics_wsgi_server")
    ],
    "ray._private.client_mode_hook": [Private("client_mode")],
    "ray._private.grpc_utils": [Private("replica_ports")],
    "ray._private.internal_api": [Private("internal_api")],
    "ray._private.ray_constants": [Private("constants"), Wheel()],
    "ray._private.ray_logging": [Private("constants")],
    "ray._private.ray_logging.logging_config": [Own("job_config")],
    "ray._private.services": [Own("util.lookups")],
    "ray._private.state": [Private("state")],
    "ray._private.utils": [
        Private("tracebacks"),
        Wheel("INT32_MAX", "get_ray_doc_version", "is_in_test", "split_address"),
    ],
    "ray._private.worker": [Private("worker")],
    "ray._raylet": [
        Private("raylet"),
        Private("gcs_client", "GcsClient"),
        Private("step_series", "merge_instantaneous_total_cython", "time_weighted_average_cython"),
        Absent(_ONLY_PYTHON, "MessagePackSerializer"),  # for arguments that come from Java
    ],
    "ray.cross_language": [Absent(_ONLY_PYTHON)],
    "ray.dashboard.modules.dashboard_sdk": [Private("serve_sdk")],
    "ray.dashboard.modules.serve.sdk": [Private("serve_sdk")],
    "ray.ray_constants": [Private("constants")],
    "ray.state": [Private("state")],
    "ray.train.v2._internal.callbacks.env_callback": [Private("train_callbacks")],
    "ray.types": [Private("raylet")],
    "ray.util.client": [Private("client")],
    "ray.util.client.common": [Private("client")],
    "ray.util.pdb": [Private("debugger")],
    "ray.util.rpdb": [Private("debugger")],
    "ray.util.tpu": [Private("tpu"), Absent(_NO_TPUS)],
    "ray.util.tracing.tracing_helper": [
        Private("tracing"),
        Absent("It does not trace calls with OpenTelemetry.", "_DictPropagator"),
    ],
    "ray.worker": [Private("worker")],
}

# Parts of a library that other projects import, and that work where the library cannot be loaded.
WITHOUT_LIBRARY: dict[str, Source] = {"ray.rllib.utils.actor_manager": Own("util.actor_manager")}
# Projects such as Modin import from these without needing them.
ALWAYS_IMPORTABLE = ("ray.data",)
