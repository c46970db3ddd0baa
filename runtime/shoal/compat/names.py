"""Where each of Ray's module names leads. Any name not listed here leads to Shoal's own."""

# Packages that Shoal has no use for, which only hold the modules below.
PACKAGES = ("ray._common", "ray._private", "ray.rllib", "ray.rllib.utils")

MODULES = {
    "ray._common.network_utils": "shoal.compat.private.addresses",
    "ray._private.client_mode_hook": "shoal.compat.private.client_mode",
    "ray._private.internal_api": "shoal.compat.private.internal_api",
    "ray._private.ray_constants": "shoal.compat.private.constants",
    "ray._private.services": "shoal.util.lookups",
    "ray._private.state": "shoal.compat.private.state",
    "ray._private.utils": "shoal.compat.private.tracebacks",
    "ray._private.worker": "shoal.compat.private.worker",
    "ray._raylet": "shoal.compat.private.raylet",
    "ray.cloudpickle": "shoal.compat.pickling",
    "ray.ray_constants": "shoal.compat.private.constants",
    "ray.rllib.utils.actor_manager": "shoal.util.actor_manager",
    "ray.state": "shoal.compat.private.state",
    "ray.types": "shoal.compat.private.raylet",
}

OLD_NAMES = {"ObjectID": "ObjectRef"}
# Ray's name for something that Shoal lacks, and Shoal's for something else.
FALSE_FRIENDS = ("client",)

LIBRARIES = {
    "air": "Ray AIR",
    "data": "Ray Data",
    "llm": "Ray LLM",
    "rllib": "RLlib",
    "serve": "Ray Serve",
    "train": "Ray Train",
    "tune": "Ray Tune",
    "workflow": "Ray Workflows",
}


def target_of(name: str) -> str:
    return MODULES.get(name) or f"shoal{name[3:]}"


def is_stand_in(name: str) -> bool:
    """Libraries such as Modin import from Ray Data without needing it."""
    return name == "ray.data" or name.startswith("ray.data.")


def explain_missing(name: str) -> str:
    library = LIBRARIES.get(name.split(".")[1])
    detail = f"not {library}" if library else "and this name is not part of it"
    return f"Shoal has no {name}. Here `ray` is Shoal, which offers Ray's core API, {detail}."
