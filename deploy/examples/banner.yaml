# A template, rolled out to the canaries first. A bad revision is taken back.
apiVersion: pennant.dev/v1
kind: Addon
metadata:
  name: banner
spec:
  clusterSelector: {}
  namespace: banner
  source:
    template: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: banner
      data:
        {{ values.key | tojson }}: {{ (values.greeting ~ " " ~ cluster.name) | tojson }}
  values:
    key: motd
    greeting: Welcome to
  rollout:
    stages:
      - name: canary
        clusterSelector: {matchLabels: {ring: canary}}
        soak: 2s
    maxConcurrency: 25%
    onFailure: Rollback
