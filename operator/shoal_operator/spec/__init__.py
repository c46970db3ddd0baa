"""ShoalCluster and ShoalJob as typed data. The CRDs and their reference are generated from it."""
