"""The gateway's public gRPC contracts. `tools/generate_stubs.py` writes the `*_pb2*` files."""
