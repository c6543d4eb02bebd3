apiVersion: pennant.dev/v1
kind: Addon
metadata:
  name: banner
spec:
  clusterSelector: {}
  namespace: banner
  source:
    git:
      url: https://git.example.com/platform/fleet.git
      ref: {branch: main}
      path: addons/banner
  valuesTemplate: |
    cluster: {{ cluster.name | tojson }}
