"""The core API, against a driver and a client. As a package, it starts one cluster for each."""
