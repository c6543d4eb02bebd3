apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managedclusters.pennant.dev
spec:
  group: pennant.dev
  names:
    categories:
    - pennant
    kind: ManagedCluster
    plural: managedclusters
    shortNames:
    - pmc
    singular: managedcluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Connected")].status
      name: Connected
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      type: string
    - jsonPath: .status.kubernetesVersion
      name: Kubernetes
      type: string
    - jsonPath: .status.agentVersion
      name: Agent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          One cluster that Pennant manages. Its works live in the namespace of the same
          name. Deleting it removes nothing from the cluster.
        properties:
          spec:
            default: {}
            description: Who may connect as this cluster, and its own values.
            properties:
              enrolledKeys:
                description: |-
                  The agent keys that the hub accepts. The hub writes this when an agent enrols; removing an
                  entry revokes it.
                items:
                  properties:
                    clusterId:
                      description: >-
                        The UID of kube-system on the cluster that has it; absent until its agent has
                        said.
                      maxLength: 64
                      type: string
                    instance:
                      description: The agent instance that has it; absent for the default one.
                      type: string
                    sha256:
                      description: The SHA-256 of the public key (SubjectPublicKeyInfo), in hex.
                      pattern: ^[0-9a-f]{64}$
                      type: string
                  required:
                  - sha256
                  type: object
                maxItems: 64
                type: array
              values:
                description: >-
                  Values for this cluster alone, by the name of the Addon. They are the last
                  layer.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            default: {}
            description: What the hub knows of the cluster.
            nullable: true
            properties:
              agentVersion:
                description: >-
                  The agent's version when it last connected. Of several, it is the first
                  connected one's.
                type: string
              apisDigest:
                description: >-
                  The digest of the stored list of API versions that the cluster serves, for
                  charts.
                type: string
              conditions:
                description: Connected, Ready, Reconciling, Stalled and Paused.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              instances:
                description: The agents that have joined.
                items:
                  properties:
                    agentVersion:
                      description: Its version when it last connected.
                      type: string
                    conflict:
                      description: Set while more than one cluster has its key. The hub refuses them all.
                      nullable: true
                      properties:
                        callers:
                          description: The agents that have lately tried to connect with it.
                          items:
                            properties:
                              process:
                                description: Tells it from the others.
                                type: string
                              seen:
                                description: When it last tried, to within ten seconds.
                                type: string
                            required:
                            - process
                            - seen
                            type: object
                          type: array
                        key:
                          description: As in spec.enrolledKeys.
                          type: string
                      required:
                      - callers
                      - key
                      type: object
                    connected:
                      default: false
                      description: Whether it is connected.
                      type: boolean
                    name:
                      description: What a work's label pennant.dev/instance picks it by.
                      type: string
                    orphanedWorks:
                      description: Those of the cluster's orphaned works that it has.
                      items:
                        type: string
                      type: array
                    processes:
                      description: The last few processes that have connected with its key, oldest first.
                      items:
                        type: string
                      type: array
                    since:
                      description: When that last changed.
                      nullable: true
                      type: string
                    stream:
                      description: Its latest stream, until that has ended. Only that replica writes this entry.
                      nullable: true
                      properties:
                        number:
                          description: Tells it from that replica's other streams.
                          format: int64
                          type: integer
                        replica:
                          description: The hub replica that serves it.
                          type: string
                      required:
                      - number
                      - replica
                      type: object
                  required:
                  - name
                  type: object
                type: array
              kubernetesVersion:
                description: The cluster's version, as the agent last reported it.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes; -1 until there is one.
                format: int64
                type: integer
              orphanedWorks:
                description: >-
                  Works that the agent has and the hub does not, up to 200. Their objects are
                  left alone.
                items:
                  type: string
                type: array
              pauses:
                description: The cluster's pause, once the agent has acknowledged it for every work.
                items:
                  description: One pause, as its annotations state it.
                  properties:
                    by:
                      description: The value of pennant.dev/paused-by.
                      nullable: true
                      type: string
                    id:
                      description: Changes whenever one of the annotations does.
                      type: string
                    object:
                      description: The paused object, if the scope is Object.
                      nullable: true
                      type: string
                    reason:
                      description: The value of pennant.dev/pause-reason.
                      nullable: true
                      type: string
                    scope:
                      description: What carries the annotations.
                      enum:
                      - ManifestWork
                      - ManagedCluster
                      - Addon
                      - AppliedWork
                      - Object
                      type: string
                    since:
                      description: >-
                        The value of pennant.dev/paused-at, or on a managed cluster when the annotation
                        was written.
                      nullable: true
                      type: string
                    until:
                      description: The value of pennant.dev/paused-until.
                      nullable: true
                      type: string
                    value:
                      description: The value of pennant.dev/paused.
                      type: string
                  required:
                  - id
                  - scope
                  - value
                  type: object
                type: array
              refusedAt:
                description: When the hub first refused an agent of this name, while no key is enrolled.
                nullable: true
                type: string
            type: object
        required: []
        title: ManagedCluster
        type: object
        x-kubernetes-validations:
        - message: "the name is also a namespace's: at most 63 characters, and no dots"
          rule: self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: manifestworks.pennant.dev
spec:
  group: pennant.dev
  names:
    categories:
    - pennant
    kind: ManifestWork
    plural: manifestworks
    shortNames:
    - pmw
    singular: manifestwork
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Applied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      type: string
    - jsonPath: .status.healthy
      name: Healthy
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One bundle of manifests for the cluster that its namespace is named after.
        properties:
          spec:
            default: {}
            description: The bundle, and how to apply it.
            properties:
              adopt:
                description: Takes objects over from this tool, with its fields, and cuts its hold on them.
                enum:
                - helm
                - ocm
                - null
                nullable: true
                type: string
              deleteOption:
                description: What happens to objects that leave the work, or when it is deleted.
                nullable: true
                properties:
                  propagationPolicy:
                    default: Foreground
                    description: |-
                      Foreground deletes the objects, Orphan leaves them all, and SelectivelyOrphan leaves those
                      that match a rule.
                    enum:
                    - Foreground
                    - Orphan
                    - SelectivelyOrphan
                    type: string
                  selectivelyOrphans:
                    description: The objects that SelectivelyOrphan leaves.
                    nullable: true
                    properties:
                      orphaningRules:
                        default: []
                        description: An object that matches any of these is left.
                        items:
                          description: In each field, * matches any run of characters.
                          properties:
                            group:
                              description: The API group; empty is the core group.
                              type: string
                            name:
                              description: The name.
                              type: string
                            namespace:
                              description: >-
                                The namespace. Empty matches cluster-scoped objects and those in the work's
                                namespace.
                              type: string
                            resource:
                              description: The resource, in lower case and plural, such as deployments.
                              type: string
                          required:
                          - name
                          - resource
                          type: object
                        maxItems: 500
                        type: array
                    type: object
                  ttlSecondsAfterFinished:
                    description: Not supported.
                    format: int64
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: ttlSecondsAfterFinished is not supported
                  rule: "!has(self.ttlSecondsAfterFinished)"
                - message: selectivelyOrphans needs propagationPolicy SelectivelyOrphan
                  rule: "!has(self.selectivelyOrphans) || self.propagationPolicy != 'Foreground'"
              dependsOn:
                description: |-
                  Works on this cluster that must be Ready before this one changes anything. They are
                  removed after it.
                items:
                  properties:
                    name:
                      description: The name of a work on the same cluster.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
              drain:
                description: |-
                  How to make this work's objects stop taking work, before an update of its own or of a work
                  that it depends on.
                items:
                  properties:
                    patch:
                      description: What asks an object to stop taking work. It is lifted after the update.
                      x-kubernetes-preserve-unknown-fields: true
                    target:
                      description: The work's objects to drain. A rule that matches none stalls the work.
                      properties:
                        group:
                          description: The API group; "" is the core group.
                          nullable: true
                          type: string
                        kind:
                          description: The kind.
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          nullable: true
                          type: string
                      type: object
                    timeout:
                      description: >-
                        How long that may take before the update stalls, such as 90s or 1h30m. Absent
                        means 10m.
                      maxLength: 32
                      nullable: true
                      pattern: ^([0-9]{1,6}(h|m|s))+$
                      type: string
                    type:
                      default: StrategicMerge
                      description: As in patches.
                      enum:
                      - StrategicMerge
                      - JSONPatch
                      type: string
                    until:
                      description: CEL over `object`, which is true once it has stopped.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  required:
                  - patch
                  - target
                  - until
                  type: object
                maxItems: 32
                type: array
              drainPolicy:
                description: |-
                  With PauseAndDrain, an update or a handover first drains the works that depend on this one,
                  and then this one.
                enum:
                - Direct
                - PauseAndDrain
                type: string
              executor:
                description: Whom the agent impersonates to write and prune this work's objects.
                nullable: true
                properties:
                  subject:
                    description: Whom to impersonate.
                    properties:
                      serviceAccount:
                        description: A service account on the managed cluster.
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                          namespace:
                            description: Its namespace.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                      type:
                        description: The kind of subject.
                        enum:
                        - ServiceAccount
                        type: string
                    required:
                    - serviceAccount
                    - type
                    type: object
                required:
                - subject
                type: object
              manifestConfigs:
                description: |-
                  Rules for particular objects. For each setting, the first entry that matches and has it
                  counts.
                items:
                  properties:
                    conditionRules:
                      description: >-
                        Conditions to work out from the live object. One named Ready replaces its usual
                        health.
                      items:
                        properties:
                          celExpressions:
                            description: CEL over `object`. The condition is true when all of them are.
                            items:
                              type: string
                            maxItems: 16
                            type: array
                          condition:
                            description: The condition's type. WellKnownConditions knows Complete, for Jobs and Pods.
                            maxLength: 63
                            type: string
                          message:
                            description: The condition's message.
                            nullable: true
                            type: string
                          messageExpression:
                            description: CEL over `object` and `result` that gives the message instead.
                            nullable: true
                            type: string
                          type:
                            description: Where the rule comes from.
                            enum:
                            - WellKnownConditions
                            - CEL
                            type: string
                        required:
                        - type
                        type: object
                      maxItems: 16
                      type: array
                    feedbackRules:
                      description: Values to copy from the live object into status.resources.
                      items:
                        properties:
                          jsonPaths:
                            description: The values to report.
                            items:
                              properties:
                                name:
                                  description: The name to report the value under.
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                                path:
                                  description: Where the value is, in kubectl's JSONPath.
                                  type: string
                                version:
                                  description: Report it only if the manifest has this API version, such as v1.
                                  nullable: true
                                  type: string
                              required:
                              - name
                              - path
                              type: object
                            maxItems: 32
                            type: array
                          type:
                            description: >-
                              WellKnownStatus reports the usual counts of a workload. JSONPaths reports
                              jsonPaths.
                            enum:
                            - WellKnownStatus
                            - JSONPaths
                            type: string
                        required:
                        - type
                        type: object
                      maxItems: 16
                      type: array
                    feedbackScrapeType:
                      description: "Either value is accepted: Pennant always watches, and so meets both."
                      enum:
                      - Poll
                      - Watch
                      - null
                      nullable: true
                      type: string
                    resourceIdentifier:
                      description: The objects that these rules are for.
                      properties:
                        group:
                          description: The API group; empty is the core group.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: >-
                            The namespace. Empty matches cluster-scoped objects and those in the work's
                            namespace.
                          type: string
                        resource:
                          description: The resource, in lower case and plural, such as deployments.
                          type: string
                      required:
                      - name
                      - resource
                      type: object
                    updateStrategy:
                      description: How the objects are kept up to date.
                      nullable: true
                      properties:
                        serverSideApply:
                          description: Settings for Update and ServerSideApply.
                          nullable: true
                          properties:
                            fieldManager:
                              description: >-
                                Not supported, apart from its default, work-agent. The manager is always
                                pennant/<work>.
                              maxLength: 128
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: "fieldManager is not supported: the manager is always pennant/<work>"
                                rule: self == 'work-agent'
                            force:
                              description: Take fields that a controller has changed. Hand edits are undone either way.
                              type: boolean
                            ignoreFields:
                              description: Fields to set when the object is created, and then leave to others.
                              items:
                                properties:
                                  condition:
                                    default: OnSpokePresent
                                    description: |-
                                      OnSpokePresent leaves the fields for as long as the object exists. OnSpokeChange leaves
                                      them until the manifest changes.
                                    enum:
                                    - OnSpokePresent
                                    - OnSpokeChange
                                    type: string
                                  jqPathExpressions:
                                    description: Not supported.
                                    items:
                                      type: string
                                    nullable: true
                                    type: array
                                  jsonPaths:
                                    description: The fields, in kubectl's JSONPath.
                                    items:
                                      type: string
                                    maxItems: 64
                                    type: array
                                  jsonPointers:
                                    description: The fields, as JSON Pointers.
                                    items:
                                      type: string
                                    maxItems: 64
                                    type: array
                                type: object
                                x-kubernetes-validations:
                                - message: jqPathExpressions is not supported; use jsonPaths or jsonPointers
                                  rule: "!has(self.jqPathExpressions)"
                              maxItems: 8
                              type: array
                          type: object
                        type:
                          default: Update
                          description: |-
                            Update takes the manifest's fields from any controller. ServerSideApply does so only with
                            force. CreateOnly never changes an object that exists. ReadOnly never writes it at all.
                          enum:
                          - Update
                          - ServerSideApply
                          - CreateOnly
                          - ReadOnly
                          type: string
                      type: object
                  required:
                  - resourceIdentifier
                  type: object
                maxItems: 500
                type: array
              namespace:
                description: >-
                  The namespace for objects that name none. It is created if missing. Absent
                  means default.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              patches:
                description: |-
                  Changes to the manifests for this cluster, applied in order. One that matches nothing
                  stalls the work.
                items:
                  properties:
                    at:
                      description: When, as an RFC 3339 time.
                      maxLength: 64
                      nullable: true
                      type: string
                    by:
                      description: Who made it.
                      maxLength: 128
                      nullable: true
                      type: string
                    patch:
                      description: |-
                        An object for StrategicMerge, or a list of operations for JSONPatch. Either may be given
                        as YAML text.
                      x-kubernetes-preserve-unknown-fields: true
                    reason:
                      description: Why.
                      maxLength: 400
                      nullable: true
                      type: string
                    target:
                      description: The objects to change.
                      properties:
                        group:
                          description: The API group; "" is the core group.
                          nullable: true
                          type: string
                        kind:
                          description: The kind.
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          nullable: true
                          type: string
                      type: object
                    type:
                      default: StrategicMerge
                      description: StrategicMerge merges as kubectl patch does. JSONPatch is RFC 6902.
                      enum:
                      - StrategicMerge
                      - JSONPatch
                      type: string
                  required:
                  - patch
                  - target
                  type: object
                maxItems: 500
                type: array
              release:
                description: The Helm release that the manifests were rendered for. An Addon sets it.
                nullable: true
                properties:
                  name:
                    description: The release's name.
                    maxLength: 63
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    type: string
                  revision:
                    description: 1 for an install. Any later one is an upgrade, and runs the hooks of one.
                    format: int64
                    minimum: 1.0
                    type: integer
                required:
                - name
                - namespace
                - revision
                type: object
              workload:
                default: {}
                description: >-
                  The objects. With neither manifests nor contentRefs, the agent leaves the
                  cluster alone.
                properties:
                  contentRefs:
                    description: More objects, from content stored on the hub by `pennant deploy`.
                    items:
                      properties:
                        digest:
                          description: The content's digest.
                          pattern: ^(hmac-)?sha256:[0-9a-f]{64}$
                          type: string
                      required:
                      - digest
                      type: object
                    maxItems: 2000
                    minItems: 1
                    nullable: true
                    type: array
                  manifests:
                    description: |-
                      Objects to apply; a List is flattened. Absent or null leaves the cluster alone. An empty
                      list removes everything that this work applied.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                type: object
            type: object
          status:
            default: {}
            description: What the agent last reported.
            nullable: true
            properties:
              conditions:
                description: >-
                  Applied, Ready, Reconciling, Stalled, Paused and Drifted, and those of
                  conditionRules.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              healthy:
                description: Healthy objects out of all, such as 3/4.
                type: string
              installed:
                description: A bundle has been applied in full, so the next one is an upgrade.
                type: boolean
              instance:
                description: The agent instance that this status is about; absent for the default one.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes; -1 until there is one.
                format: int64
                type: integer
              omittedResources:
                description: How many entries were left out of resources.
                format: int64
                type: integer
              pauses:
                description: The pauses that the agent has acknowledged.
                items:
                  description: One pause, as its annotations state it.
                  properties:
                    by:
                      description: The value of pennant.dev/paused-by.
                      nullable: true
                      type: string
                    id:
                      description: Changes whenever one of the annotations does.
                      type: string
                    object:
                      description: The paused object, if the scope is Object.
                      nullable: true
                      type: string
                    reason:
                      description: The value of pennant.dev/pause-reason.
                      nullable: true
                      type: string
                    scope:
                      description: What carries the annotations.
                      enum:
                      - ManifestWork
                      - ManagedCluster
                      - Addon
                      - AppliedWork
                      - Object
                      type: string
                    since:
                      description: >-
                        The value of pennant.dev/paused-at, or on a managed cluster when the annotation
                        was written.
                      nullable: true
                      type: string
                    until:
                      description: The value of pennant.dev/paused-until.
                      nullable: true
                      type: string
                    value:
                      description: The value of pennant.dev/paused.
                      type: string
                  required:
                  - id
                  - scope
                  - value
                  type: object
                type: array
              resources:
                description: One entry per object. When they don't all fit, healthy ones are left out first.
                items:
                  description: One object of a work.
                  properties:
                    conditions:
                      additionalProperties:
                        enum:
                        - "True"
                        - "False"
                        - Unknown
                        type: string
                      description: The results of conditionRules, by condition.
                      type: object
                    feedback:
                      description: The values that feedbackRules ask for, by name.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    group:
                      description: The API group; absent for the core group.
                      type: string
                    kind:
                      description: The kind.
                      type: string
                    message:
                      description: What holds it back, or what became of it.
                      type: string
                    name:
                      description: The name.
                      type: string
                    namespace:
                      description: The namespace; absent if the kind is cluster-scoped.
                      type: string
                    state:
                      description: Where the object stands.
                      enum:
                      - Ready
                      - Progressing
                      - Pending
                      - Failed
                      - Drifted
                      - Paused
                      - Pruning
                      - Released
                      - Unknown
                      type: string
                  required:
                  - kind
                  - name
                  - state
                  type: object
                type: array
            type: object
            x-kubernetes-map-type: atomic
        required: []
        title: ManifestWork
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addons.pennant.dev
spec:
  group: pennant.dev
  names:
    categories:
    - pennant
    kind: Addon
    plural: addons
    shortNames:
    - pad
    singular: addon
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.desired
      name: Desired
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.percent
      name: Percent
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: integer
    - jsonPath: .status.paused
      name: Paused
      priority: 1
      type: integer
    - jsonPath: .status.offline
      name: Offline
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A source and a selector. It yields a ManifestWork of the same name for each
          selected cluster.
        properties:
          spec:
            default: {}
            description: What to run, where, and how to get there.
            properties:
              allowEmpty:
                description: >-
                  Lets a template or chart that renders nothing remove everything, instead of
                  failing.
                type: boolean
              clusterSelector:
                description: >-
                  The ManagedClusters to run on; {} selects all. Absent or null leaves every
                  cluster as it is.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              createPaused:
                description: >-
                  Each work that it creates starts paused, so that `pennant diff` shows what
                  would change.
                type: boolean
              dependsOn:
                description: >-
                  Works or Addons that must be Ready on a cluster first. They are removed after
                  this one.
                items:
                  properties:
                    name:
                      description: The name of a work on the same cluster.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
              namespace:
                description: The namespace for objects that name none, and of the Helm release.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              overrides:
                description: >-
                  Changes for some clusters, in order. The ManagedCluster's own values come after
                  them.
                items:
                  properties:
                    clusterSelector:
                      description: The clusters that it is for.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    instance:
                      description: Takes the place of work.instance.
                      maxLength: 32
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    patches:
                      description: Changes to what is rendered. One that matches nothing fails the render.
                      items:
                        properties:
                          at:
                            description: When, as an RFC 3339 time.
                            maxLength: 64
                            nullable: true
                            type: string
                          by:
                            description: Who made it.
                            maxLength: 128
                            nullable: true
                            type: string
                          patch:
                            description: |-
                              An object for StrategicMerge, or a list of operations for JSONPatch. Either may be given
                              as YAML text.
                            x-kubernetes-preserve-unknown-fields: true
                          reason:
                            description: Why.
                            maxLength: 400
                            nullable: true
                            type: string
                          target:
                            description: The objects to change.
                            properties:
                              group:
                                description: The API group; "" is the core group.
                                nullable: true
                                type: string
                              kind:
                                description: The kind.
                                nullable: true
                                type: string
                              name:
                                description: The name.
                                nullable: true
                                type: string
                              namespace:
                                description: The namespace.
                                nullable: true
                                type: string
                            type: object
                          type:
                            default: StrategicMerge
                            description: StrategicMerge merges as kubectl patch does. JSONPatch is RFC 6902.
                            enum:
                            - StrategicMerge
                            - JSONPatch
                            type: string
                        required:
                        - patch
                        - target
                        type: object
                      maxItems: 500
                      type: array
                    source:
                      description: Takes the place of the Addon's source.
                      nullable: true
                      properties:
                        contentRefs:
                          description: More objects, from content stored on the hub by `pennant deploy`.
                          items:
                            properties:
                              digest:
                                description: The content's digest.
                                pattern: ^(hmac-)?sha256:[0-9a-f]{64}$
                                type: string
                            required:
                            - digest
                            type: object
                          maxItems: 2000
                          minItems: 1
                          nullable: true
                          type: array
                        helm:
                          description: A Helm chart.
                          nullable: true
                          properties:
                            caSecretRef:
                              description: A Secret in the hub's namespace whose ca.crt is the repository's CA.
                              nullable: true
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            chart:
                              description: The chart's name in the repository, or the digest of a stored chart.
                              maxLength: 253
                              pattern: ^[A-Za-z0-9][-A-Za-z0-9_./:]*$
                              type: string
                            crds:
                              description: |-
                                What becomes of the chart's crds/. Create, the default, makes those that are missing and
                                upgrades them with the chart. Upgrade also takes over those that are there. Skip leaves all out.
                              enum:
                              - Create
                              - Upgrade
                              - Skip
                              type: string
                            digest:
                              description: The digest of an OCI chart's manifest. With a version too, both must match.
                              nullable: true
                              pattern: ^sha256:[0-9a-f]{64}$
                              type: string
                            plainHttp:
                              description: Reach an OCI registry without TLS.
                              type: boolean
                            releaseName:
                              description: The release's name. Absent means the Addon's.
                              maxLength: 53
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            repo:
                              description: >-
                                An http://, https:// or oci:// repository. Absent for a chart stored by
                                `pennant deploy`.
                              maxLength: 2048
                              nullable: true
                              pattern: ^(https?|oci)://[^@\s]+$
                              type: string
                            secretRef:
                              description: A Secret in the hub's namespace with the repository's username and password.
                              nullable: true
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            version:
                              description: The chart's exact version.
                              maxLength: 128
                              nullable: true
                              pattern: ^v?[0-9]+\.[0-9]+\.[0-9]+([-+][-+.A-Za-z0-9]+)?$
                              type: string
                          required:
                          - chart
                          type: object
                          x-kubernetes-validations:
                          - message: a chart from a repository needs a version
                            rule: "!has(self.repo) || has(self.version) || has(self.digest)"
                          - message: only a chart from an oci:// repository can be named by digest
                            rule: "!has(self.digest) || (has(self.repo) && self.repo.startsWith('oci://'))"
                        manifests:
                          description: |-
                            Objects to apply; a List is flattened. Absent or null leaves the cluster alone. An empty
                            list removes everything that this work applied.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        template:
                          description: MiniJinja over YAML. It sees cluster.* and values.*.
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give only one of manifests (with contentRefs), template and helm
                        rule: "[has(self.manifests) || has(self.contentRefs), has(self.template), has(self.helm)].filter(x, x).size() <= 1"
                    values:
                      description: A layer of values.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - clusterSelector
                  type: object
                maxItems: 500
                type: array
              removalLimit:
                description: |-
                  How many clusters may lose the Addon within an hour unasked, or what percentage. Absent means
                  10%. 100% also lets its last cluster go, and lets the Addon be deleted.
                maximum: 1000000.0
                minimum: 0.0
                nullable: true
                pattern: ^(100|[0-9]{1,2})%$
                x-kubernetes-int-or-string: true
              rollout:
                description: How a new revision reaches the clusters. Absent means all at once.
                nullable: true
                properties:
                  maxConcurrency:
                    description: How many clusters may be changing at once, or what percentage. Absent means all.
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  maxFailures:
                    description: >-
                      How many clusters may fail before the rollout stops, or what percentage. Absent
                      means 0.
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  onFailure:
                    default: Halt
                    description: >-
                      Halt leaves the clusters as they are. Rollback gives them the last good
                      revision.
                    enum:
                    - Halt
                    - Rollback
                    type: string
                  progressDeadline:
                    description: >-
                      How long a cluster may take to be Ready before it counts as failed. Absent
                      means 10m.
                    nullable: true
                    pattern: ^([0-9]{1,6}[dhms]){1,4}$
                    type: string
                  stages:
                    description: A cluster is in the first stage that selects it. The others go last.
                    items:
                      properties:
                        clusterSelector:
                          description: Its clusters, of those that the Addon selects.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        name:
                          description: The stage's name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        optional:
                          description: Skip the stage when it has no cluster. Otherwise the rollout stalls there.
                          type: boolean
                        soak:
                          description: How long its clusters must stay Ready before the next stage starts.
                          nullable: true
                          pattern: ^([0-9]{1,6}[dhms]){1,4}$
                          type: string
                      required:
                      - clusterSelector
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: rest is the name of the last stage, which has all the other clusters
                        rule: self.name != 'rest'
                    maxItems: 20
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              source:
                description: Where the manifests come from. Absent or null leaves every cluster as it is.
                nullable: true
                properties:
                  contentRefs:
                    description: More objects, from content stored on the hub by `pennant deploy`.
                    items:
                      properties:
                        digest:
                          description: The content's digest.
                          pattern: ^(hmac-)?sha256:[0-9a-f]{64}$
                          type: string
                      required:
                      - digest
                      type: object
                    maxItems: 2000
                    minItems: 1
                    nullable: true
                    type: array
                  helm:
                    description: A Helm chart.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: A Secret in the hub's namespace whose ca.crt is the repository's CA.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      chart:
                        description: The chart's name in the repository, or the digest of a stored chart.
                        maxLength: 253
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_./:]*$
                        type: string
                      crds:
                        description: |-
                          What becomes of the chart's crds/. Create, the default, makes those that are missing and
                          upgrades them with the chart. Upgrade also takes over those that are there. Skip leaves all out.
                        enum:
                        - Create
                        - Upgrade
                        - Skip
                        type: string
                      digest:
                        description: The digest of an OCI chart's manifest. With a version too, both must match.
                        nullable: true
                        pattern: ^sha256:[0-9a-f]{64}$
                        type: string
                      plainHttp:
                        description: Reach an OCI registry without TLS.
                        type: boolean
                      releaseName:
                        description: The release's name. Absent means the Addon's.
                        maxLength: 53
                        nullable: true
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      repo:
                        description: >-
                          An http://, https:// or oci:// repository. Absent for a chart stored by
                          `pennant deploy`.
                        maxLength: 2048
                        nullable: true
                        pattern: ^(https?|oci)://[^@\s]+$
                        type: string
                      secretRef:
                        description: A Secret in the hub's namespace with the repository's username and password.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      version:
                        description: The chart's exact version.
                        maxLength: 128
                        nullable: true
                        pattern: ^v?[0-9]+\.[0-9]+\.[0-9]+([-+][-+.A-Za-z0-9]+)?$
                        type: string
                    required:
                    - chart
                    type: object
                    x-kubernetes-validations:
                    - message: a chart from a repository needs a version
                      rule: "!has(self.repo) || has(self.version) || has(self.digest)"
                    - message: only a chart from an oci:// repository can be named by digest
                      rule: "!has(self.digest) || (has(self.repo) && self.repo.startsWith('oci://'))"
                  manifests:
                    description: |-
                      Objects to apply; a List is flattened. Absent or null leaves the cluster alone. An empty
                      list removes everything that this work applied.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  template:
                    description: MiniJinja over YAML. It sees cluster.* and values.*.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give only one of manifests (with contentRefs), template and helm
                  rule: "[has(self.manifests) || has(self.contentRefs), has(self.template), has(self.helm)].filter(x, x).size() <= 1"
              values:
                description: >-
                  Values for the template or chart. Later layers combine with them as JSON Merge
                  Patch.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesFrom:
                description: "The next layers: Secrets in each cluster's namespace on the hub."
                items:
                  properties:
                    secretRef:
                      description: A Secret that holds values as YAML.
                      properties:
                        key:
                          description: The key to read. Absent means values.yaml, or the Secret's only key.
                          nullable: true
                          type: string
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - secretRef
                  type: object
                maxItems: 16
                type: array
              work:
                description: Passed on to each ManifestWork.
                properties:
                  adopt:
                    description: Takes objects over from this tool.
                    enum:
                    - helm
                    - ocm
                    - null
                    nullable: true
                    type: string
                  deleteOption:
                    description: What happens to objects that leave a work, or when a cluster loses the Addon.
                    nullable: true
                    properties:
                      propagationPolicy:
                        default: Foreground
                        description: |-
                          Foreground deletes the objects, Orphan leaves them all, and SelectivelyOrphan leaves those
                          that match a rule.
                        enum:
                        - Foreground
                        - Orphan
                        - SelectivelyOrphan
                        type: string
                      selectivelyOrphans:
                        description: The objects that SelectivelyOrphan leaves.
                        nullable: true
                        properties:
                          orphaningRules:
                            default: []
                            description: An object that matches any of these is left.
                            items:
                              description: In each field, * matches any run of characters.
                              properties:
                                group:
                                  description: The API group; empty is the core group.
                                  type: string
                                name:
                                  description: The name.
                                  type: string
                                namespace:
                                  description: >-
                                    The namespace. Empty matches cluster-scoped objects and those in the work's
                                    namespace.
                                  type: string
                                resource:
                                  description: The resource, in lower case and plural, such as deployments.
                                  type: string
                              required:
                              - name
                              - resource
                              type: object
                            maxItems: 500
                            type: array
                        type: object
                      ttlSecondsAfterFinished:
                        description: Not supported.
                        format: int64
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: ttlSecondsAfterFinished is not supported
                      rule: "!has(self.ttlSecondsAfterFinished)"
                    - message: selectivelyOrphans needs propagationPolicy SelectivelyOrphan
                      rule: "!has(self.selectivelyOrphans) || self.propagationPolicy != 'Foreground'"
                  drain:
                    description: How to make a work's objects stop taking work.
                    items:
                      properties:
                        patch:
                          description: What asks an object to stop taking work. It is lifted after the update.
                          x-kubernetes-preserve-unknown-fields: true
                        target:
                          description: The work's objects to drain. A rule that matches none stalls the work.
                          properties:
                            group:
                              description: The API group; "" is the core group.
                              nullable: true
                              type: string
                            kind:
                              description: The kind.
                              nullable: true
                              type: string
                            name:
                              description: The name.
                              nullable: true
                              type: string
                            namespace:
                              description: The namespace.
                              nullable: true
                              type: string
                          type: object
                        timeout:
                          description: >-
                            How long that may take before the update stalls, such as 90s or 1h30m. Absent
                            means 10m.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,6}(h|m|s))+$
                          type: string
                        type:
                          default: StrategicMerge
                          description: As in patches.
                          enum:
                          - StrategicMerge
                          - JSONPatch
                          type: string
                        until:
                          description: CEL over `object`, which is true once it has stopped.
                          maxLength: 4096
                          minLength: 1
                          type: string
                      required:
                      - patch
                      - target
                      - until
                      type: object
                    maxItems: 32
                    type: array
                  drainPolicy:
                    description: Whether an update or a handover drains first.
                    enum:
                    - Direct
                    - PauseAndDrain
                    type: string
                  executor:
                    description: Whom the agent impersonates.
                    nullable: true
                    properties:
                      subject:
                        description: Whom to impersonate.
                        properties:
                          serviceAccount:
                            description: A service account on the managed cluster.
                            properties:
                              name:
                                description: Its name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                              namespace:
                                description: Its namespace.
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          type:
                            description: The kind of subject.
                            enum:
                            - ServiceAccount
                            type: string
                        required:
                        - serviceAccount
                        - type
                        type: object
                    required:
                    - subject
                    type: object
                  instance:
                    description: The agent instance that runs each work. Absent means default.
                    maxLength: 32
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  manifestConfigs:
                    description: Rules for particular objects.
                    items:
                      properties:
                        conditionRules:
                          description: >-
                            Conditions to work out from the live object. One named Ready replaces its usual
                            health.
                          items:
                            properties:
                              celExpressions:
                                description: CEL over `object`. The condition is true when all of them are.
                                items:
                                  type: string
                                maxItems: 16
                                type: array
                              condition:
                                description: The condition's type. WellKnownConditions knows Complete, for Jobs and Pods.
                                maxLength: 63
                                type: string
                              message:
                                description: The condition's message.
                                nullable: true
                                type: string
                              messageExpression:
                                description: CEL over `object` and `result` that gives the message instead.
                                nullable: true
                                type: string
                              type:
                                description: Where the rule comes from.
                                enum:
                                - WellKnownConditions
                                - CEL
                                type: string
                            required:
                            - type
                            type: object
                          maxItems: 16
                          type: array
                        feedbackRules:
                          description: Values to copy from the live object into status.resources.
                          items:
                            properties:
                              jsonPaths:
                                description: The values to report.
                                items:
                                  properties:
                                    name:
                                      description: The name to report the value under.
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    path:
                                      description: Where the value is, in kubectl's JSONPath.
                                      type: string
                                    version:
                                      description: Report it only if the manifest has this API version, such as v1.
                                      nullable: true
                                      type: string
                                  required:
                                  - name
                                  - path
                                  type: object
                                maxItems: 32
                                type: array
                              type:
                                description: >-
                                  WellKnownStatus reports the usual counts of a workload. JSONPaths reports
                                  jsonPaths.
                                enum:
                                - WellKnownStatus
                                - JSONPaths
                                type: string
                            required:
                            - type
                            type: object
                          maxItems: 16
                          type: array
                        feedbackScrapeType:
                          description: "Either value is accepted: Pennant always watches, and so meets both."
                          enum:
                          - Poll
                          - Watch
                          - null
                          nullable: true
                          type: string
                        resourceIdentifier:
                          description: The objects that these rules are for.
                          properties:
                            group:
                              description: The API group; empty is the core group.
                              type: string
                            name:
                              description: The name.
                              type: string
                            namespace:
                              description: >-
                                The namespace. Empty matches cluster-scoped objects and those in the work's
                                namespace.
                              type: string
                            resource:
                              description: The resource, in lower case and plural, such as deployments.
                              type: string
                          required:
                          - name
                          - resource
                          type: object
                        updateStrategy:
                          description: How the objects are kept up to date.
                          nullable: true
                          properties:
                            serverSideApply:
                              description: Settings for Update and ServerSideApply.
                              nullable: true
                              properties:
                                fieldManager:
                                  description: >-
                                    Not supported, apart from its default, work-agent. The manager is always
                                    pennant/<work>.
                                  maxLength: 128
                                  nullable: true
                                  type: string
                                  x-kubernetes-validations:
                                  - message: "fieldManager is not supported: the manager is always pennant/<work>"
                                    rule: self == 'work-agent'
                                force:
                                  description: Take fields that a controller has changed. Hand edits are undone either way.
                                  type: boolean
                                ignoreFields:
                                  description: Fields to set when the object is created, and then leave to others.
                                  items:
                                    properties:
                                      condition:
                                        default: OnSpokePresent
                                        description: |-
                                          OnSpokePresent leaves the fields for as long as the object exists. OnSpokeChange leaves
                                          them until the manifest changes.
                                        enum:
                                        - OnSpokePresent
                                        - OnSpokeChange
                                        type: string
                                      jqPathExpressions:
                                        description: Not supported.
                                        items:
                                          type: string
                                        nullable: true
                                        type: array
                                      jsonPaths:
                                        description: The fields, in kubectl's JSONPath.
                                        items:
                                          type: string
                                        maxItems: 64
                                        type: array
                                      jsonPointers:
                                        description: The fields, as JSON Pointers.
                                        items:
                                          type: string
                                        maxItems: 64
                                        type: array
                                    type: object
                                    x-kubernetes-validations:
                                    - message: jqPathExpressions is not supported; use jsonPaths or jsonPointers
                                      rule: "!has(self.jqPathExpressions)"
                                  maxItems: 8
                                  type: array
                              type: object
                            type:
                              default: Update
                              description: |-
                                Update takes the manifest's fields from any controller. ServerSideApply does so only with
                                force. CreateOnly never changes an object that exists. ReadOnly never writes it at all.
                              enum:
                              - Update
                              - ServerSideApply
                              - CreateOnly
                              - ReadOnly
                              type: string
                          type: object
                      required:
                      - resourceIdentifier
                      type: object
                    maxItems: 500
                    type: array
                type: object
            type: object
          status:
            default: {}
            description: How far the Addon has come.
            nullable: true
            properties:
              conditions:
                description: Ready, Reconciling, Stalled and Paused.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desired:
                default: 0
                description: Selected clusters.
                format: int64
                type: integer
              failed:
                default: 0
                description: Those that have failed with it, or for which it cannot be rendered.
                format: int64
                type: integer
              heldRemovals:
                description: The removals that wait for `pennant rollout approve`.
                nullable: true
                properties:
                  clusters:
                    description: The first hundred, by name.
                    items:
                      type: string
                    type: array
                  count:
                    description: How many they are.
                    format: int64
                    type: integer
                  id:
                    description: Stands for exactly these clusters, in the annotation pennant.dev/approve.
                    type: string
                required:
                - clusters
                - count
                - id
                type: object
              holdouts:
                description: Up to ten of the clusters that hold it back, the worst first.
                items:
                  properties:
                    cluster:
                      description: The cluster's name.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    reason:
                      description: Why, in one word for programs.
                      type: string
                  required:
                  - cluster
                  - message
                  - reason
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: The generation that this status describes; -1 until there is one.
                format: int64
                type: integer
              offline:
                default: 0
                description: Those whose agent is not connected.
                format: int64
                type: integer
              patched:
                default: 0
                description: Those whose work has patches of its own.
                format: int64
                type: integer
              paused:
                default: 0
                description: Those with a pause on this addon.
                format: int64
                type: integer
              pauses:
                description: The Addon's pause, once every cluster has acknowledged it.
                items:
                  description: One pause, as its annotations state it.
                  properties:
                    by:
                      description: The value of pennant.dev/paused-by.
                      nullable: true
                      type: string
                    id:
                      description: Changes whenever one of the annotations does.
                      type: string
                    object:
                      description: The paused object, if the scope is Object.
                      nullable: true
                      type: string
                    reason:
                      description: The value of pennant.dev/pause-reason.
                      nullable: true
                      type: string
                    scope:
                      description: What carries the annotations.
                      enum:
                      - ManifestWork
                      - ManagedCluster
                      - Addon
                      - AppliedWork
                      - Object
                      type: string
                    since:
                      description: >-
                        The value of pennant.dev/paused-at, or on a managed cluster when the annotation
                        was written.
                      nullable: true
                      type: string
                    until:
                      description: The value of pennant.dev/paused-until.
                      nullable: true
                      type: string
                    value:
                      description: The value of pennant.dev/paused.
                      type: string
                  required:
                  - id
                  - scope
                  - value
                  type: object
                type: array
              percent:
                default: 0
                description: Ready out of desired and removing, rounded down.
                format: int64
                type: integer
              ready:
                default: 0
                description: Those that are Ready with it.
                format: int64
                type: integer
              removing:
                default: 0
                description: Clusters that are no longer selected and still have the addon.
                format: int64
                type: integer
              retried:
                description: The last value of pennant.dev/retry that the hub acted on.
                type: string
              revision:
                description: The number of the revision that the spec stands for.
                format: int64
                type: integer
              revisions:
                description: The last ten revisions, oldest first.
                items:
                  properties:
                    created:
                      description: When the hub first saw it.
                      type: string
                    digest:
                      description: The stored content that holds its spec.
                      type: string
                    number:
                      description: Counts up. Going back to an earlier spec gives it a new number.
                      format: int64
                      type: integer
                    outcome:
                      description: How its rollout went.
                      enum:
                      - Rolling
                      - Good
                      - Failed
                      - Superseded
                      type: string
                    source:
                      description: What its source is.
                      type: string
                  required:
                  - created
                  - digest
                  - number
                  - outcome
                  - source
                  type: object
                type: array
              stage:
                description: The stage that the rollout is in; absent once it is over.
                type: string
              undo:
                description: >-
                  What `pennant rollout undo` puts back, if the last change was not only a
                  revision.
                nullable: true
                properties:
                  revision:
                    description: Whether the same change touched the rest of the spec too.
                    type: boolean
                  settings:
                    description: The clusterSelector, rollout and removalLimit to go back to.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - revision
                - settings
                type: object
              unready:
                default: 0
                description: >-
                  Those that are not Ready with it, though they have it, are connected and are
                  not paused.
                format: int64
                type: integer
              updated:
                default: 0
                description: Those that have been given this revision.
                format: int64
                type: integer
              warnings:
                description: Up to ten things to know of this revision that do not hold it back.
                items:
                  type: string
                type: array
              works:
                description: >-
                  How many clusters have its work, selected or not. A deletion takes it from all
                  of them.
                format: int64
                type: integer
            type: object
        required: []
        title: Addon
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: diffrequests.pennant.dev
spec:
  group: pennant.dev
  names:
    kind: DiffRequest
    plural: diffrequests
    shortNames:
    - pdr
    singular: diffrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.work
      name: Work
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A question for an agent. It lasts until its answer has been read.
        properties:
          spec:
            default: {}
            description: What is asked.
            properties:
              key:
                default: ""
                description: The asker's X25519 public key, in base64. The answer is encrypted for it.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The question, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part that the asker has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that it is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The latest part of the answer.
            nullable: true
            properties:
              data:
                description: "The part: compressed, encrypted and in base64."
                type: string
              error:
                description: Why the answer ends early.
                type: string
              key:
                description: The public key of the process that answers. Absent until one does.
                type: string
              last:
                default: false
                description: No part follows.
                type: boolean
              part:
                default: 0
                description: The part's number, from 1.
                format: int64
                type: integer
            type: object
        required: []
        title: Request
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logrequests.pennant.dev
spec:
  group: pennant.dev
  names:
    kind: LogRequest
    plural: logrequests
    shortNames:
    - plr
    singular: logrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.work
      name: Work
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A question for an agent. It lasts until its answer has been read.
        properties:
          spec:
            default: {}
            description: What is asked.
            properties:
              key:
                default: ""
                description: The asker's X25519 public key, in base64. The answer is encrypted for it.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The question, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part that the asker has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that it is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The latest part of the answer.
            nullable: true
            properties:
              data:
                description: "The part: compressed, encrypted and in base64."
                type: string
              error:
                description: Why the answer ends early.
                type: string
              key:
                description: The public key of the process that answers. Absent until one does.
                type: string
              last:
                default: false
                description: No part follows.
                type: boolean
              part:
                default: 0
                description: The part's number, from 1.
                format: int64
                type: integer
            type: object
        required: []
        title: Request
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resumerequests.pennant.dev
spec:
  group: pennant.dev
  names:
    kind: ResumeRequest
    plural: resumerequests
    shortNames:
    - prr
    singular: resumerequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.work
      name: Work
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A question for an agent. It lasts until its answer has been read.
        properties:
          spec:
            default: {}
            description: What is asked.
            properties:
              key:
                default: ""
                description: The asker's X25519 public key, in base64. The answer is encrypted for it.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The question, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part that the asker has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that it is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The latest part of the answer.
            nullable: true
            properties:
              data:
                description: "The part: compressed, encrypted and in base64."
                type: string
              error:
                description: Why the answer ends early.
                type: string
              key:
                description: The public key of the process that answers. Absent until one does.
                type: string
              last:
                default: false
                description: No part follows.
                type: boolean
              part:
                default: 0
                description: The part's number, from 1.
                format: int64
                type: integer
            type: object
        required: []
        title: Request
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: lookuprequests.pennant.dev
spec:
  group: pennant.dev
  names:
    kind: LookupRequest
    plural: lookuprequests
    shortNames:
    - pkr
    singular: lookuprequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.work
      name: Work
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A question for an agent. It lasts until its answer has been read.
        properties:
          spec:
            default: {}
            description: What is asked.
            properties:
              key:
                default: ""
                description: The asker's X25519 public key, in base64. The answer is encrypted for it.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The question, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part that the asker has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that it is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The latest part of the answer.
            nullable: true
            properties:
              data:
                description: "The part: compressed, encrypted and in base64."
                type: string
              error:
                description: Why the answer ends early.
                type: string
              key:
                description: The public key of the process that answers. Absent until one does.
                type: string
              last:
                default: false
                description: No part follows.
                type: boolean
              part:
                default: 0
                description: The part's number, from 1.
                format: int64
                type: integer
            type: object
        required: []
        title: Request
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-addon-deletion
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: >-
      oldObject.metadata.?annotations[?'pennant.dev/allow-delete'].orValue('') !=
      'true' && !has(oldObject.metadata.deletionTimestamp) && 'pennant.dev/cleanup' in
      oldObject.metadata.?finalizers.orValue([])
    name: unasked
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - addons
  validations:
  - expression: variables.clusters <= variables.limit
    messageExpression: "'deleting it would remove ' + string(oldObject.metadata.name) + ' from ' + string(variables.clusters) + ' of your clusters, and its removalLimit allows ' + string(variables.limit) + '; to go ahead, run `pennant remove ' + string(oldObject.metadata.name) + ' --all-clusters`, or first annotate it with pennant.dev/allow-delete=true'"
    reason: Forbidden
  variables:
  - expression: >-
      int(oldObject.status.?works.orValue( oldObject.status.?desired.orValue(0) +
      oldObject.status.?removing.orValue(0)))
    name: clusters
  - expression: string(oldObject.spec.?removalLimit.orValue(dyn('10%')))
    name: given
  - expression: int(variables.given.replace('%', ''))
    name: number
  - expression: "!variables.given.endsWith('%') || variables.number == 0 ? variables.number : [1, variables.clusters * variables.number / 100].max()"
    name: limit
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-addon-deletion
spec:
  policyName: pennant-addon-deletion
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-cluster-deletion
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: >-
      oldObject.metadata.?annotations[?'pennant.dev/allow-delete'].orValue('') !=
      'true' && !has(oldObject.metadata.deletionTimestamp)
    name: unasked
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - managedclusters
  validations:
  - expression: "!oldObject.status.?conditions.orValue([]).exists(it, it.type == 'Connected' && it.status == 'True')"
    messageExpression: "'deleting it would lock out the connected agent of ' + string(oldObject.metadata.name) + '; to go ahead, run `pennant cluster remove ' + string(oldObject.metadata.name) + '`, or first annotate it with pennant.dev/allow-delete=true'"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-cluster-deletion
spec:
  policyName: pennant-cluster-deletion
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-responder
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: >-
      authorizer.requestResource.check('pause').allowed() &&
      !authorizer.requestResource.check('update').allowed()
    name: responder
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - managedclusters
      - addons
      - manifestworks
  validations:
  - expression: >-
      object.metadata.generation == oldObject.metadata.generation &&
      object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
      object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
      object.metadata.?ownerReferences.orValue([]) ==
      oldObject.metadata.?ownerReferences.orValue([]) && variables.new.all(key, key in variables.pause || (key in variables.old
      && variables.old[key] == variables.new[key])) && variables.old.all(key, key in
      variables.pause || key in variables.new)
    message: the role pennant-responder can pause and resume, and change nothing else
    reason: Forbidden
  - expression: "!variables.new[?'pennant.dev/paused-by'].orValue('').trim().startsWith('pennant ') || !('pennant.dev/paused' in variables.new) || variables.new == variables.old"
    message: the role pennant-responder cannot pause in the name of a Pennant command
    reason: Forbidden
  variables:
  - expression: object.metadata.?annotations.orValue({})
    name: new
  - expression: oldObject.metadata.?annotations.orValue({})
    name: old
  - expression: "['pennant.dev/paused', 'pennant.dev/paused-until', 'pennant.dev/paused-by', 'pennant.dev/paused-at', 'pennant.dev/pause-reason']"
    name: pause
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-responder
spec:
  policyName: pennant-responder
  validationActions:
  - Deny
