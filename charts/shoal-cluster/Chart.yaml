apiVersion: v2
name: shoal-cluster
description: One ShoalCluster, named after the release. It needs the shoal-operator chart
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
