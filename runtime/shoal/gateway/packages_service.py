"""The Packages service: uploads for jobs' runtime environments."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from shoal.environments.packages import Packages
from shoal.gateway.head_access import HeadAccess
from shoal.gateway.package_relay import relay_package
from shoal.gateway.rpc import Context, errors_as_status
from shoal.protocol import client_pb2 as pb
from shoal.protocol.client_pb2_grpc import PackagesServicer


class PackagesService(PackagesServicer):
    def __init__(self, head: HeadAccess) -> None:
        self._ask = head.ask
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
        requests = aiter(request_iterator)
        first = await anext(requests, pb.PackageChunk())

        async def pieces() -> AsyncIterator[bytes]:
            yield first.data
            async for request in requests:
                yield request.data

        async with errors_as_status(context):
            await relay_package(self._ask, first.name, first.size_bytes, pieces())
        return pb.PutPackageReply()
