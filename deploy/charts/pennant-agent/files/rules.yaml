# What the agent needs for itself, whatever it may apply. `pennant cluster join` is built with this
# file too.

cluster:
  - apiGroups: [pennant.dev]
    resources: [appliedworks]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [pennant.dev]
    resources: [appliedworks/status, agentupgrades/status]
    verbs: [patch]
  - apiGroups: [pennant.dev]
    resources: [agentupgrades]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # To tell the hub which APIs this cluster serves.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # To leave the replicas of an autoscaler's target alone.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  # Each repair leaves an Event.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

namespace:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [pennant.dev]
    resources: [diffrequests, resumerequests]
    verbs: [list, watch, delete]
  - apiGroups: [pennant.dev]
    resources: [diffrequests/status, resumerequests/status]
    verbs: [patch]
