"""Regenerates the Python stubs of every .proto file in runtime/shoal/protocol.

python tools/generate_stubs.py
"""

import os
import re
import subprocess
import sys
from pathlib import Path

RUNTIME = Path(__file__).resolve().parent.parent / "runtime"
PROTOCOL = RUNTIME / "shoal" / "protocol"

# protoc makes its output refuse any library older than itself, though the code uses nothing new.
# Users' environments pin these libraries, so the floors in pyproject.toml must hold instead.
TOO_NEW = [
    r"from google\.protobuf import runtime_version as _runtime_version\n",
    r"_runtime_version\.ValidateProtobufRuntimeVersion\(.*?\n\)\n",
    r"# Protobuf Python Version: [^\n]*\n",
    r"import warnings\n",
    r"GRPC_GENERATED_VERSION = .*?\nif _version_not_supported:.*?\n    \)\n",
]


def main() -> None:
    protos = sorted(str(path.relative_to(RUNTIME)) for path in PROTOCOL.glob("*.proto"))
    outputs = [f"--{kind}_out=." for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    # protoc looks for mypy-protobuf's plugins on the PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *protos],
        cwd=RUNTIME,
        env={**os.environ, "PATH": path},
        check=True,
    )
    for stub in PROTOCOL.glob("*_pb2*.py"):
        text = stub.read_text()
        for pattern in TOO_NEW:
            text = re.sub(pattern, "", text, flags=re.DOTALL)
        stub.write_text(text)
    for stub in PROTOCOL.glob("*_pb2_grpc.pyi"):
        stub.write_text("# ruff: noqa\n# fmt: off\n" + stub.read_text())


if __name__ == "__main__":
    main()
