apiVersion: v2
name: pennant-hub
description: Pennant's hub, which rolls addons out to a fleet of clusters
type: application
# The -0 lets in vendors' versions, such as v1.30.2-eks-abc.
kubeVersion: ">=1.30.0-0"
version: 0.2.0
appVersion: 0.2.0
