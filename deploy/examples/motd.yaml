# A chart from a repository, after another Addon. Put your own repository in place of this one, or
# upload the chart: pennant deploy motd --chart deploy/examples/motd-chart --all-clusters
apiVersion: pennant.dev/v1
kind: Addon
metadata:
  name: motd
spec:
  clusterSelector: {}
  namespace: motd
  source:
    helm:
      repo: https://charts.example.com
      chart: motd
      version: 1.0.0
  values:
    text: Maintenance is on Fridays.
  dependsOn:
    - name: banner
