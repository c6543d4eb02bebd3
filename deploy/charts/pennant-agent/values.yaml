hub:
  # Required: https://HOST:PORT
  url: ""
  # From `pennant token create CLUSTER`. It is needed only to enrol.
  token: ""
  # In place of token: a Secret in this namespace that has it under the key `token`.
  existingSecret: ""

# With a group's token: the name that the cluster gets on the hub.
clusterName: ""

# To run beside other agents, in the same namespace: a name that works pick it by.
instance: default

image:
  # No image is published. Push your own, and name it here.
  repository: pennant
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Lets the hub's users read the logs of each work's pods.
allowLogs: false
# What `pennant debug` and `pennant kubectl` may do within an addon: none, read or debug.
access: none

rbac:
  # What the agent may apply. Empty binds nothing but the rights that it needs for itself.
  clusterRole: cluster-admin

# For a cluster with no CNI yet: use the node's network, and tolerate nodes that are not ready.
hostNetwork: false
# Empty means ClusterFirst, or with hostNetwork the node's own resolver.
dnsPolicy: ""
# For a cluster with no kube-proxy: the API server's own address.
apiServer:
  host: ""
  port: 6443
# Health and metrics. With hostNetwork it is a port of the node.
adminPort: 8081

# For reaching the hub: an http:// proxy that allows CONNECT.
httpsProxy: ""
noProxy: ""

# Each flag has a variable, as in {name: PENNANT_REQUIRE_EXECUTOR, value: "true"}.
extraEnv: []

resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 2Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
