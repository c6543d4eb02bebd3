# Plain manifests for every cluster, with a patch for those labelled env=dev.
apiVersion: pennant.dev/v1
kind: Addon
metadata:
  name: log-settings
spec:
  clusterSelector: {}
  namespace: logging
  source:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: settings}
        data: {level: info, format: "{{ time }} {{ message }}"}
  overrides:
    - clusterSelector: {matchLabels: {env: dev}}
      patches:
        - target: {kind: ConfigMap, name: settings}
          patch: {data: {level: debug}}
