import asyncio
import os

from shoal.compat.private import replica_ports
from steering import PATIENCE_S


def test_a_replica_s_port_leaves_descriptors_for_its_work(local, monkeypatch):
    async def greeted():
        with monkeypatch.context() as patch:
            patch.setattr(os, "sysconf", lambda _: 8)
            server = replica_ports.create_grpc_server_with_interceptors(asynchronous=True)
        port = replica_ports.add_port_to_grpc_server(server, "[::]:0")
        await server.start()
        writers, heard = [], []
        for _ in range(4):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writers.append(writer)
            heard.append(bool(await asyncio.wait_for(reader.read(1), PATIENCE_S)))
        for writer in writers:
            writer.close()
        await server.stop(0)
        return heard

    assert asyncio.run(greeted()) == [True, True, False, False]
