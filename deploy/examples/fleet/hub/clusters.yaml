apiVersion: pennant.dev/v1
kind: ManagedCluster
metadata:
  name: edge-1
  labels: {env: prod, ring: canary}
---
apiVersion: pennant.dev/v1
kind: ManagedCluster
metadata:
  name: edge-2
  labels: {env: prod}
spec:
  values:
    logging: {level: debug}
