# The rules of each role. `pennant install hub` is built with this file too.

# The hub, across the cluster.
cluster:
  - apiGroups: [pennant.dev]
    resources: [managedclusters, addons]
    # It creates a cluster that joins with a group token, and otherwise only as a plan's dry run.
    verbs: [get, list, watch, create, patch]
  # It writes them only as a dry run. It takes `use` to set any Addon's finalizer.
  - apiGroups: [pennant.dev]
    resources: [teams]
    verbs: [get, list, watch, create, patch, use]
  - apiGroups: [pennant.dev]
    resources: [manifestworks]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [pennant.dev]
    resources: [diffrequests, logrequests, resumerequests, planrequests]
    verbs: [list, watch, delete]
  # The leader asks for a chart's lookups, and the replica that holds the agent's stream answers.
  - apiGroups: [pennant.dev]
    resources: [lookuprequests]
    verbs: [get, list, watch, create, patch, delete]
  # It creates a session only as a dry run, to see that the admission policy refuses a forged name.
  - apiGroups: [pennant.dev]
    resources: [debugsessions]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [pennant.dev]
    resources:
      - managedclusters/status
      - addons/status
      - manifestworks/status
      - diffrequests/status
      - logrequests/status
      - resumerequests/status
      - lookuprequests/status
      - planrequests/status
      - debugsessions/status
    verbs: [patch]
  # For valuesFrom.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  # Each cluster gets a namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  # To tell a work's deletion from its CRD's.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [managedclusters.pennant.dev, manifestworks.pennant.dev, addons.pennant.dev]
    verbs: [get]

# The hub, for valuesFrom.
values:
  apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]

# The hub, in its own namespace.
namespace:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pennant-ca]
    verbs: [create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]

# ClusterRoles for people. None is bound to anyone.
people:
  pennant-viewer:
    - &view
      apiGroups: [pennant.dev]
      resources: [managedclusters, addons, manifestworks, teams, debugsessions]
      verbs: [get, list, watch]
    # This Lease shows whether a hub runs, and so whether the statuses are current.
    - &lease
      apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [pennant-hub]
      verbs: [get, list]
    # For the timeline. RBAC cannot narrow this to the hub's Events.
    - &events
      apiGroups: [""]
      resources: [events]
      verbs: [list]
    # The way to the hub for a session. It leads to no cluster without that session's ticket.
    - &tunnel
      apiGroups: [""]
      resources: [services/proxy]
      resourceNames: [pennant-tunnel]
      verbs: [get]
  pennant-planner:
    - *view
    - *lease
    - &plan
      apiGroups: [pennant.dev]
      resources: [planrequests]
      verbs: [create, get, patch, delete]
  pennant-reader:
    - *view
    - *lease
    - *events
    - *tunnel
    # The admission policy pennant-debug-session asks for the verb `read` or `debug`.
    - &read
      apiGroups: [pennant.dev]
      resources: [debugsessions]
      verbs: [create, patch, read]
  pennant-debugger:
    - *view
    - *lease
    - *events
    - *tunnel
    - apiGroups: [pennant.dev]
      resources: [debugsessions]
      verbs: [create, patch, read, debug]
    - &ask
      apiGroups: [pennant.dev]
      resources: [diffrequests, logrequests, resumerequests]
      verbs: [create, get, patch, delete]
    # Keeping edits needs this, and whoever has it can apply anything on that cluster. So bind this
    # role in one cluster's namespace, beside pennant-viewer.
    - apiGroups: [pennant.dev]
      resources: [manifestworks]
      verbs: [patch, update]
  pennant-responder:
    - *view
    - *lease
    - *events
    - *tunnel
    - *read
    - *ask
    # The admission policy pennant-responder holds whoever has `pause` and not `update` to pauses.
    - apiGroups: [pennant.dev]
      resources: [managedclusters, addons, manifestworks]
      verbs: [patch, pause]
  # A member also needs `use` on their Team, and the other verbs on its Addons, by their names. RBAC
  # cannot hide another team's Addons from a list, and the error for a patch can quote their fields.
  pennant-team-member:
    - apiGroups: [pennant.dev]
      resources: [addons]
      verbs: [create, delete]
    # The admission policy pennant-team holds whoever has this verb to the Teams that they may use.
    - apiGroups: [pennant.dev]
      resources: [teams]
      verbs: [confined]
  pennant-admin:
    - *ask
    - *plan
    - *lease
    - *events
    - *tunnel
    - apiGroups: [pennant.dev]
      resources: [debugsessions]
      verbs: [get, list, watch, create, patch, delete, read, debug]
    # For `pennant render`. It reads any object of a managed cluster, as a chart's lookup does.
    - apiGroups: [pennant.dev]
      resources: [lookuprequests]
      verbs: [create, get, patch, delete]
    - apiGroups: [pennant.dev]
      resources: [managedclusters, addons, manifestworks]
      verbs: [get, list, watch, create, update, patch, delete]
    - apiGroups: [pennant.dev]
      resources: [teams]
      verbs: [get, list, watch, create, update, patch, delete, use]
    - apiGroups: [""]
      resources: [namespaces]
      verbs: [get, list, create]
    # For `pennant doctor`.
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      verbs: [get]
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
      verbs: [get]
    - apiGroups: [authorization.k8s.io]
      resources: [subjectaccessreviews]
      verbs: [create]

# The Role pennant-admin, in the hub's namespace: tokens, stored content, revisions and the CA.
admin:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, services, pods]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
