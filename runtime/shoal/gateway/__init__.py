"""The cluster's public edge: gRPC for clients, jobs and the operator, and HTTP for people."""
