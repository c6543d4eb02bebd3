apiVersion: pennant.dev/v1
kind: Addon
metadata:
  name: welcome
spec:
  clusterSelector: {}
  namespace: welcome
  source:
    git:
      url: https://git.example.com/platform/fleet.git
      ref: {branch: main}
      path: addons/welcome
  valuesTemplate: |
    cluster: {{ cluster.name | tojson }}
