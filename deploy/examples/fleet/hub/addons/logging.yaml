apiVersion: pennant.dev/v1
kind: Addon
metadata:
  name: logging
spec:
  clusterSelector:
    matchLabels: {env: prod}
  rollout:
    stages:
      - name: canary
        clusterSelector:
          matchLabels: {ring: canary}
        soak: 5m
  namespace: logging
  values:
    level: info
  source:
    template: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: settings
      data:
        level: {{ values.level | tojson }}
