apiVersion: v2
name: pennant-agent
description: Pennant's agent, which keeps the hub's addons applied on one cluster
type: application
# The -0 lets in vendors' versions, such as v1.30.2-eks-abc.
kubeVersion: ">=1.28.0-0"
version: 0.2.0
appVersion: 0.2.0
