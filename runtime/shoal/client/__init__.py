"""Being a driver from outside the cluster, over gRPC. Nothing here is particular to Linux."""
