apiVersion: v2
name: shoal-operator
description: The operator that keeps ShoalClusters and ShoalJobs running
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
