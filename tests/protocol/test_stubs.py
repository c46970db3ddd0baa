import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

import shoal.protocol

PROTOCOL = Path(shoal.protocol.__file__).parent


def without_json_names(messages):
    for message in messages:
        for field in message.field:
            field.ClearField("json_name")
        without_json_names(message.nested_type)


@pytest.mark.parametrize("name", sorted(path.stem for path in PROTOCOL.glob("*.proto")))
def test_the_checked_in_stubs_match_their_proto(name, tmp_path):
    output = tmp_path / "descriptors"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={output}"]
    subprocess.run([*protoc, f"shoal/protocol/{name}.proto"], cwd=PROTOCOL.parents[1], check=True)
    [expected] = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    without_json_names(expected.message_type)
    module = importlib.import_module(f"shoal.protocol.{name}_pb2")
    actual = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    assert actual == expected, "run tools/generate_stubs.py"
