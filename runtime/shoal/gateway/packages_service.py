"""The Packages service: uploads for jobs' runtime environments."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator

from shoal.gateway.head_access import HeadAccess
from shoal.gateway.rpc import Context, errors_as_status
from shoal.protocol import client_pb2 as pb
from shoal.protocol.client_pb2_grpc import PackagesServicer
from shoal.runtime_env.packages import Packages, check_size


class PackagesService(PackagesServicer):
    def __init__(self, head: HeadAccess) -> None:
        self._packages = Packages(head.ask)

    async def HasPackage(
        self, request: pb.HasPackageRequest, context: Context
    ) -> pb.HasPackageReply:
        async with errors_as_status(context):
            found = await asyncio.to_thread(self._packages.has, request.name)
        return pb.HasPackageReply(found=found)

    async def PutPackage(
        self, request_iterator: AsyncIterator[pb.PackageChunk], context: Context
    ) -> pb.PutPackageReply:
        name, size_bytes = "", 0
        async with errors_as_status(context):
            with tempfile.TemporaryFile() as file:
                async for chunk in request_iterator:
                    name, size_bytes = name or chunk.name, size_bytes or chunk.size_bytes
                    check_size("The package", file.tell() + len(chunk.data))
                    file.write(chunk.data)
                # A stream that breaks can look like one that has ended.
                if file.tell() != size_bytes:
                    raise ValueError(f"{file.tell()} of the package's {size_bytes} bytes came.")
                await asyncio.to_thread(self._packages.put, name, file)
        return pb.PutPackageReply()
