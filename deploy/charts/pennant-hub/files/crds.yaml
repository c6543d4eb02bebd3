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
          A ManagedCluster is one cluster that Pennant manages. Its works live in the
          namespace of the same name. Deleting it removes nothing from the cluster.
        properties:
          spec:
            default: {}
            description: >-
              The spec says which agents may connect as this cluster, and holds the cluster's
              own values.
            properties:
              enrolledKeys:
                description: |-
                  The agent keys that the hub accepts. The hub adds one when an agent enrols, and removing an
                  entry revokes that key.
                items:
                  properties:
                    clusterId:
                      description: |-
                        The UID of kube-system on the cluster that has the key. It is absent until the agent reports
                        it.
                      maxLength: 64
                      type: string
                    instance:
                      description: The agent instance that has the key. It is absent for the default instance.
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
              imageMirrors:
                description: >-
                  The registries that this cluster pulls from in place of those that an Addon's
                  objects name.
                items:
                  properties:
                    mirror:
                      description: What replaces the source, such as mirror.example.com/docker.
                      maxLength: 255
                      pattern: ^[-.a-z0-9]+(:[0-9]+)?(/[-._a-z0-9]+)*/?$
                      type: string
                    source:
                      description: A registry, perhaps with a path, such as docker.io or quay.io/jetstack.
                      maxLength: 255
                      pattern: >-
                        ^([-a-z0-9]+([.][-a-z0-9]+)+(:[0-9]+)?|[-a-z0-9]+:[0-9]+|localhost)(/[-._a-z0-9]+)*/?$
                      type: string
                  required:
                  - mirror
                  - source
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - source
                x-kubernetes-list-type: map
              values:
                description: |-
                  Values for this cluster alone, keyed by the name of the Addon. They are the last layer of
                  values.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              windows:
                description: |-
                  The times at which an Addon's new revision may start on this cluster. If there are none, it
                  may start at any time.
                items:
                  properties:
                    days:
                      description: |-
                        The days on which the window opens, such as Sat or Saturday. If it is absent, the window
                        opens every day.
                      items:
                        pattern: >-
                          ^(?i:mon(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|fri(day)?|sat(urday)?|sun(day)?)$
                        type: string
                      maxItems: 7
                      minItems: 1
                      nullable: true
                      type: array
                    duration:
                      description: How long the window stays open, such as 4h.
                      maxLength: 16
                      pattern: ^([0-9]{1,3}[dhm]){1,3}$
                      type: string
                    start:
                      description: The time of day at which the window opens, such as "02:00".
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: The time zone of days and start, such as Europe/Berlin. The default is UTC.
                      maxLength: 64
                      nullable: true
                      pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                      type: string
                  required:
                  - duration
                  - start
                  type: object
                  x-kubernetes-validations:
                  - message: timeZone must be a name such as Europe/Berlin
                    rule: "!has(self.timeZone) || (self.timeZone != 'Local' && timestamp('2030-01-01T00:00:00Z').getHours(self.timeZone) >= 0)"
                  - message: duration must be above zero
                    rule: self.duration.matches('[1-9]')
                maxItems: 32
                type: array
            type: object
          status:
            default: {}
            description: The status shows what the hub knows of the cluster.
            nullable: true
            properties:
              agentVersion:
                description: |-
                  The agent's version when it last connected. With several instances, it is that of the first
                  one that is connected.
                type: string
              apisDigest:
                description: |-
                  The digest of the stored list of APIs that the cluster serves. Charts and templates are
                  rendered with that list.
                type: string
              conditions:
                description: >-
                  The cluster's conditions, which are Connected, Ready, Reconciling, Stalled and
                  Paused.
                items:
                  properties:
                    lastTransitionTime:
                      description: The time when the condition's status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: An explanation of the reason, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: One word, for programs, that says why the condition has this status.
                      type: string
                    status:
                      description: Shows whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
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
                description: The agent instances that have joined.
                items:
                  properties:
                    agentVersion:
                      description: The instance's version when it last connected.
                      type: string
                    conflict:
                      description: >-
                        Set while more than one cluster has the instance's key. The hub refuses them
                        all.
                      nullable: true
                      properties:
                        callers:
                          description: The agents that have recently tried to connect with the key.
                          items:
                            properties:
                              process:
                                description: The name of the agent's process.
                                type: string
                              seen:
                                description: The time when the agent last tried to connect, to within ten seconds.
                                type: string
                            required:
                            - process
                            - seen
                            type: object
                          type: array
                        key:
                          description: The SHA-256 of the key, as in spec.enrolledKeys.
                          type: string
                      required:
                      - callers
                      - key
                      type: object
                    connected:
                      default: false
                      description: True while the instance is connected to the hub.
                      type: boolean
                    name:
                      description: The name of the instance. A work selects it with the label pennant.dev/instance.
                      type: string
                    orphanedWorks:
                      description: The orphaned works that this instance has.
                      items:
                        type: string
                      type: array
                    processes:
                      description: >-
                        The last few processes that have connected with the instance's key, oldest
                        first.
                      items:
                        type: string
                      type: array
                    since:
                      description: The time when the instance last connected or disconnected.
                      nullable: true
                      type: string
                    stream:
                      description: |-
                        The instance's open stream to the hub. Only the replica that serves the stream writes this
                        entry.
                      nullable: true
                      properties:
                        number:
                          description: A number that is unique among that replica's streams.
                          format: int64
                          type: integer
                        replica:
                          description: The hub replica that serves the stream.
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
                description: The cluster's Kubernetes version, as the agent last reported it.
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation that this status describes. It is -1 until the first status is
                  written.
                format: int64
                type: integer
              orphanedWorks:
                description: >-
                  Up to 200 works that the agent has and the hub does not. Their objects are left
                  alone.
                items:
                  type: string
                type: array
              pauses:
                description: >-
                  The cluster's pause. It is listed once the agent has acknowledged it for every
                  work.
                items:
                  description: Each entry is one pause, as its annotations state it.
                  properties:
                    by:
                      description: The value of the annotation pennant.dev/paused-by.
                      nullable: true
                      type: string
                    id:
                      description: An id that changes whenever one of the pause annotations does.
                      type: string
                    object:
                      description: The paused object, if the scope is Object.
                      nullable: true
                      type: string
                    reason:
                      description: The value of the annotation pennant.dev/pause-reason.
                      nullable: true
                      type: string
                    scope:
                      description: The kind of object that has the pause annotations.
                      enum:
                      - ManifestWork
                      - ManagedCluster
                      - Addon
                      - AppliedWork
                      - Object
                      type: string
                    since:
                      description: |-
                        The value of the annotation pennant.dev/paused-at. On a managed cluster it defaults to the
                        time when the pause was written.
                      nullable: true
                      type: string
                    until:
                      description: The value of the annotation pennant.dev/paused-until.
                      nullable: true
                      type: string
                    value:
                      description: The value of the annotation pennant.dev/paused.
                      type: string
                  required:
                  - id
                  - scope
                  - value
                  type: object
                type: array
              refusedAt:
                description: |-
                  The time when the hub first refused an agent of this cluster. It is set only while no key is
                  enrolled.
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
    - jsonPath: .status.applied.revision
      name: Revision
      type: integer
    - jsonPath: .status.applied.version
      name: Version
      type: string
    - jsonPath: .status.applied.since
      name: Since
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A ManifestWork is a bundle of manifests for the cluster that its namespace is
          named after.
        properties:
          spec:
            default: {}
            description: The spec has the manifests and says how to apply them.
            properties:
              adopt:
                description: |-
                  The tool that the agent takes existing objects over from. The agent takes over the tool's
                  fields and removes its ownership.
                enum:
                - helm
                - ocm
                - null
                nullable: true
                type: string
              deleteOption:
                description: |-
                  Sets what happens to objects that leave the work, and to all of them when the work is
                  deleted.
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
                    description: Selects the objects that SelectivelyOrphan leaves on the cluster.
                    nullable: true
                    properties:
                      orphaningRules:
                        default: []
                        description: An object that matches any of these rules is left on the cluster.
                        items:
                          description: In each field, * matches any run of characters.
                          properties:
                            group:
                              description: The API group to match. If it is empty, it matches the core group.
                              type: string
                            name:
                              description: The name to match.
                              type: string
                            namespace:
                              description: |-
                                The namespace to match. If it is empty, it matches cluster-scoped objects and those in the
                                work's namespace.
                              type: string
                            resource:
                              description: The resource to match, in lower case and plural, such as deployments.
                              type: string
                          required:
                          - name
                          - resource
                          type: object
                        maxItems: 500
                        type: array
                    type: object
                  ttlSecondsAfterFinished:
                    description: Pennant does not support this field of Open Cluster Management, and refuses it.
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
                  The works on this cluster that must be Ready before this one changes anything. They are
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
                  Rules that make the objects stop taking on new tasks before an update of this work or of one
                  that it depends on.
                items:
                  properties:
                    patch:
                      description: |-
                        The patch that tells an object to stop taking on new tasks. The agent removes it after the
                        update.
                      x-kubernetes-preserve-unknown-fields: true
                    target:
                      description: Selects the work's objects to drain. A rule that matches none stalls the work.
                      properties:
                        group:
                          description: The API group to match. An empty string is the core group.
                          nullable: true
                          type: string
                        kind:
                          description: The kind to match.
                          nullable: true
                          type: string
                        name:
                          description: The name to match.
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace to match.
                          nullable: true
                          type: string
                      type: object
                    timeout:
                      description: |-
                        The time that draining may take before the update stalls, such as 90s or 1h30m. The default
                        is 10m.
                      maxLength: 32
                      nullable: true
                      pattern: ^([0-9]{1,6}(h|m|s))+$
                      type: string
                    type:
                      default: StrategicMerge
                      description: |-
                        The type of the patch. StrategicMerge merges as kubectl patch does, and JSONPatch follows
                        RFC 6902.
                      enum:
                      - StrategicMerge
                      - JSONPatch
                      type: string
                    until:
                      description: A CEL expression over `object` that is true once the object has drained.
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
                  With PauseAndDrain, an update or a handover first drains the work's dependents, and then the
                  work. The default is Direct.
                enum:
                - Direct
                - PauseAndDrain
                type: string
              executor:
                description: The identity that the agent impersonates to write and prune this work's objects.
                nullable: true
                properties:
                  subject:
                    description: The subject to impersonate.
                    properties:
                      serviceAccount:
                        description: A ServiceAccount on the managed cluster.
                        properties:
                          name:
                            description: The name of the ServiceAccount.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                          namespace:
                            description: The namespace of the ServiceAccount.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                      type:
                        description: The kind of the subject.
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
                description: >-
                  Rules for particular objects. Each setting comes from the first matching entry
                  that has it.
                items:
                  properties:
                    conditionRules:
                      description: |-
                        Rules that compute conditions from the live object. A condition named Ready replaces the
                        usual health check.
                      items:
                        properties:
                          celExpressions:
                            description: CEL expressions over `object`. The condition is true when all of them are.
                            items:
                              type: string
                            maxItems: 16
                            type: array
                          condition:
                            description: >-
                              The type of the condition to set. WellKnownConditions knows Complete, for Jobs
                              and Pods.
                            maxLength: 63
                            type: string
                          message:
                            description: The message to give the condition.
                            nullable: true
                            type: string
                          messageExpression:
                            description: A CEL expression over `object` and `result` that gives the message instead.
                            nullable: true
                            type: string
                          type:
                            description: WellKnownConditions uses a built-in rule, and CEL uses celExpressions.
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
                      description: Rules that copy values from the live object into status.resources.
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
                                  description: The path of the value, in kubectl's JSONPath.
                                  type: string
                                version:
                                  description: >-
                                    If set, the value is reported only when the manifest has this API version, such
                                    as v1.
                                  nullable: true
                                  type: string
                              required:
                              - name
                              - path
                              type: object
                            maxItems: 32
                            type: array
                          type:
                            description: |-
                              WellKnownStatus reports the usual counts of a workload. JSONPaths reports the values that
                              jsonPaths lists.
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
                      description: Both values are accepted and have no effect, because Pennant always watches.
                      enum:
                      - Poll
                      - Watch
                      - null
                      nullable: true
                      type: string
                    resourceIdentifier:
                      description: |-
                        Selects the objects that these rules apply to. In each field, * matches any run of
                        characters.
                      properties:
                        group:
                          description: The API group to match. If it is empty, it matches the core group.
                          type: string
                        name:
                          description: The name to match.
                          type: string
                        namespace:
                          description: |-
                            The namespace to match. If it is empty, it matches cluster-scoped objects and those in the
                            work's namespace.
                          type: string
                        resource:
                          description: The resource to match, in lower case and plural, such as deployments.
                          type: string
                      required:
                      - name
                      - resource
                      type: object
                    updateStrategy:
                      description: Sets how the agent keeps the objects up to date.
                      nullable: true
                      properties:
                        serverSideApply:
                          description: Settings for Update and ServerSideApply.
                          nullable: true
                          properties:
                            fieldManager:
                              description: |-
                                Only the value work-agent is accepted, and it has no effect. The field manager is always
                                `pennant/<work>`.
                              maxLength: 128
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: "fieldManager is not supported: the manager is always pennant/<work>"
                                rule: self == 'work-agent'
                            force:
                              description: |-
                                If true, the agent takes over fields that a controller has changed. It undoes hand edits
                                either way.
                              type: boolean
                            ignoreFields:
                              description: >-
                                Fields that the agent sets when it creates the object, and then leaves to
                                others.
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
                                    description: Pennant does not support this field of Open Cluster Management, and refuses it.
                                    items:
                                      type: string
                                    nullable: true
                                    type: array
                                  jsonPaths:
                                    description: The fields to ignore, in kubectl's JSONPath.
                                    items:
                                      type: string
                                    maxItems: 64
                                    type: array
                                  jsonPointers:
                                    description: The fields to ignore, as JSON Pointers.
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
                            Sets when the agent writes the object. Update takes the manifest's fields from any
                            controller, and ServerSideApply does so only with force. CreateOnly never changes an object
                            that exists, and ReadOnly never writes it at all.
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
                description: |-
                  The namespace of objects that name none. The agent creates it if it is missing. If it is
                  absent, the namespace `default` is used.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              patches:
                description: |-
                  Patches for the manifests, which apply in order. A patch that matches no manifest stalls the
                  work.
                items:
                  properties:
                    at:
                      description: The time when the patch was made, in RFC 3339 format.
                      maxLength: 64
                      nullable: true
                      type: string
                    by:
                      description: The person who made the patch.
                      maxLength: 128
                      nullable: true
                      type: string
                    patch:
                      description: |-
                        An object for StrategicMerge, or a list of operations for JSONPatch. Either may be given
                        as YAML text.
                      x-kubernetes-preserve-unknown-fields: true
                    reason:
                      description: The reason for the patch.
                      maxLength: 400
                      nullable: true
                      type: string
                    target:
                      description: |-
                        Selects the objects to patch. An absent field matches every object, and * matches any run of
                        characters.
                      properties:
                        group:
                          description: The API group to match. An empty string is the core group.
                          nullable: true
                          type: string
                        kind:
                          description: The kind to match.
                          nullable: true
                          type: string
                        name:
                          description: The name to match.
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace to match.
                          nullable: true
                          type: string
                      type: object
                    type:
                      default: StrategicMerge
                      description: |-
                        The type of the patch. StrategicMerge merges as kubectl patch does, and JSONPatch follows
                        RFC 6902.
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
                    description: The name of the Helm release.
                    maxLength: 63
                    type: string
                  namespace:
                    description: The namespace of the Helm release.
                    maxLength: 63
                    type: string
                  revision:
                    description: |-
                      The revision of the release. 1 is an install, and any later one is an upgrade that runs the
                      upgrade hooks.
                    format: int64
                    minimum: 1.0
                    type: integer
                required:
                - name
                - namespace
                - revision
                type: object
              team:
                description: |-
                  The Team of the work's Addon. Until the work has written an object, it has no say over what
                  works from outside the team do with that object.
                maxLength: 63
                nullable: true
                type: string
              workload:
                default: {}
                description: |-
                  The objects of the work. If it has neither manifests nor contentRefs, the agent leaves the
                  cluster alone.
                properties:
                  contentRefs:
                    description: References to more objects, which `pennant deploy` has stored on the hub.
                    items:
                      properties:
                        digest:
                          description: The digest of the stored content.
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
                      The objects to apply. A List is flattened. If this is absent or null the cluster is left
                      alone, and an empty list removes everything that was applied.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                type: object
            type: object
          status:
            default: {}
            description: The status shows what the agent last reported.
            nullable: true
            properties:
              applied:
                description: |-
                  The version of its Addon that the cluster last applied in full. Only a generated
                  ManifestWork has it.
                nullable: true
                properties:
                  chart:
                    description: The chart that this cluster got, which an override may have chosen.
                    nullable: true
                    properties:
                      appVersion:
                        description: The version of the application that the chart installs, if the chart names one.
                        type: string
                      name:
                        description: The name of the chart.
                        type: string
                      version:
                        description: The version of the chart.
                        type: string
                    required:
                    - name
                    - version
                    type: object
                  commit:
                    description: The Git commit, or the digest of the OCI artifact, that the objects came from.
                    type: string
                  revision:
                    description: >-
                      The number of the Addon's revision. It follows the revision if that gets a new
                      number.
                    format: int64
                    type: integer
                  revisionDigest:
                    description: The digest of that revision.
                    type: string
                  since:
                    description: The time when the cluster got this version.
                    format: date-time
                    type: string
                  version:
                    description: The chart and the commit in a few words. It is absent if the source has neither.
                    type: string
                required:
                - revision
                - revisionDigest
                - since
                type: object
              conditions:
                description: |-
                  The work's conditions, which are Applied, Ready, Reconciling, Stalled, Paused, Drifted and
                  any that conditionRules add.
                items:
                  properties:
                    lastTransitionTime:
                      description: The time when the condition's status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: An explanation of the reason, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: One word, for programs, that says why the condition has this status.
                      type: string
                    status:
                      description: Shows whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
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
                description: The number of healthy objects out of all the work's objects, such as 3/4.
                type: string
              installed:
                description: True once a bundle has been applied in full, so that the next one is an upgrade.
                type: boolean
              instance:
                description: >-
                  The agent instance that this status is about. It is absent for the default
                  instance.
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation that this status describes. It is -1 until the first status is
                  written.
                format: int64
                type: integer
              omittedResources:
                description: The number of entries that were left out of resources.
                format: int64
                type: integer
              pauses:
                description: The pauses that the agent has acknowledged.
                items:
                  description: Each entry is one pause, as its annotations state it.
                  properties:
                    by:
                      description: The value of the annotation pennant.dev/paused-by.
                      nullable: true
                      type: string
                    id:
                      description: An id that changes whenever one of the pause annotations does.
                      type: string
                    object:
                      description: The paused object, if the scope is Object.
                      nullable: true
                      type: string
                    reason:
                      description: The value of the annotation pennant.dev/pause-reason.
                      nullable: true
                      type: string
                    scope:
                      description: The kind of object that has the pause annotations.
                      enum:
                      - ManifestWork
                      - ManagedCluster
                      - Addon
                      - AppliedWork
                      - Object
                      type: string
                    since:
                      description: |-
                        The value of the annotation pennant.dev/paused-at. On a managed cluster it defaults to the
                        time when the pause was written.
                      nullable: true
                      type: string
                    until:
                      description: The value of the annotation pennant.dev/paused-until.
                      nullable: true
                      type: string
                    value:
                      description: The value of the annotation pennant.dev/paused.
                      type: string
                  required:
                  - id
                  - scope
                  - value
                  type: object
                type: array
              resources:
                description: |-
                  The status of each object. If the entries do not all fit, those of healthy objects are left
                  out first.
                items:
                  description: Each entry describes one object of the work.
                  properties:
                    conditions:
                      additionalProperties:
                        enum:
                        - "True"
                        - "False"
                        - Unknown
                        type: string
                      description: The results of conditionRules, keyed by the type of the condition.
                      type: object
                    feedback:
                      description: The values that feedbackRules ask for, keyed by name.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    group:
                      description: The API group of the object. It is absent for the core group.
                      type: string
                    kind:
                      description: The kind of the object.
                      type: string
                    message:
                      description: Explains what the object waits for, or what happened to it.
                      type: string
                    name:
                      description: The name of the object.
                      type: string
                    namespace:
                      description: The namespace of the object. It is absent if the kind is cluster-scoped.
                      type: string
                    state:
                      description: >-
                        The state of the object. Released means that it has left the work and was not
                        deleted.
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
      type: integer
    - jsonPath: .status.paused
      name: Paused
      type: integer
    - jsonPath: .status.offline
      name: Offline
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          An Addon runs one source on the clusters that it selects. The hub generates a
          ManifestWork of the same name for each of them.
        properties:
          spec:
            default: {}
            description: The spec says what to run, on which clusters, and how to roll it out.
            properties:
              allowEmpty:
                description: >-
                  If true, a template or chart that renders no objects removes them all instead
                  of failing.
                type: boolean
              clusterSelector:
                description: |-
                  Selects the ManagedClusters to run on, and {} selects all of them. If it is absent or null,
                  every cluster is left as it is.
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
                description: |-
                  If true, each work that the Addon creates starts paused, so that `pennant diff` can show
                  what would change.
                type: boolean
              dependsOn:
                description: |-
                  The works or Addons that must be Ready on a cluster before this one. They are removed after
                  it.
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
                description: The namespace of objects that name none, and of the Helm release.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              overrides:
                description: |-
                  Changes for some of the clusters, which apply in order. A ManagedCluster's own values apply
                  after them.
                items:
                  properties:
                    clusterSelector:
                      description: Selects the clusters that this override applies to.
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
                      description: Replaces work.instance on the selected clusters.
                      maxLength: 32
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    patches:
                      description: >-
                        Patches for the rendered objects. A patch that matches no object fails the
                        render.
                      items:
                        properties:
                          at:
                            description: The time when the patch was made, in RFC 3339 format.
                            maxLength: 64
                            nullable: true
                            type: string
                          by:
                            description: The person who made the patch.
                            maxLength: 128
                            nullable: true
                            type: string
                          patch:
                            description: |-
                              An object for StrategicMerge, or a list of operations for JSONPatch. Either may be given
                              as YAML text.
                            x-kubernetes-preserve-unknown-fields: true
                          reason:
                            description: The reason for the patch.
                            maxLength: 400
                            nullable: true
                            type: string
                          target:
                            description: |-
                              Selects the objects to patch. An absent field matches every object, and * matches any run of
                              characters.
                            properties:
                              group:
                                description: The API group to match. An empty string is the core group.
                                nullable: true
                                type: string
                              kind:
                                description: The kind to match.
                                nullable: true
                                type: string
                              name:
                                description: The name to match.
                                nullable: true
                                type: string
                              namespace:
                                description: The namespace to match.
                                nullable: true
                                type: string
                            type: object
                          type:
                            default: StrategicMerge
                            description: |-
                              The type of the patch. StrategicMerge merges as kubectl patch does, and JSONPatch follows
                              RFC 6902.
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
                      description: Replaces the Addon's source on the selected clusters.
                      nullable: true
                      properties:
                        agent:
                          description: An image for the agents themselves to upgrade to.
                          nullable: true
                          properties:
                            deadline:
                              description: The time that the new agent has to connect and take over. The default is 5m.
                              nullable: true
                              pattern: ^([1-9][0-9]{0,3}[hms]){1,3}$
                              type: string
                            image:
                              description: Pennant's image, with a tag or a digest.
                              maxLength: 512
                              pattern: ^[^\s@]+[:@][^\s/]+$
                              type: string
                          required:
                          - image
                          type: object
                        contentRefs:
                          description: References to more objects, which `pennant deploy` has stored on the hub.
                          items:
                            properties:
                              digest:
                                description: The digest of the stored content.
                                pattern: ^(hmac-)?sha256:[0-9a-f]{64}$
                                type: string
                            required:
                            - digest
                            type: object
                          maxItems: 2000
                          minItems: 1
                          nullable: true
                          type: array
                        git:
                          description: Manifests, a kustomization or a chart in a Git repository.
                          nullable: true
                          properties:
                            caSecretRef:
                              description: A Secret in the hub's namespace whose ca.crt is the server's CA.
                              nullable: true
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            crds:
                              description: For a chart, how its crds/ folder is handled, as with helm.crds.
                              enum:
                              - Create
                              - Upgrade
                              - Skip
                              type: string
                            interval:
                              description: How often the hub looks for a change. The default is 1m.
                              maxLength: 32
                              nullable: true
                              pattern: ^([0-9]{1,6}(h|m|s))+$
                              type: string
                            path:
                              description: |-
                                The file or folder with the manifests, the kustomization or the chart. The default is the
                                top folder.
                              maxLength: 1024
                              type: string
                            plainHttp:
                              description: If true, the hub may connect without TLS.
                              type: boolean
                            ref:
                              description: What to follow. The default is the repository's default branch.
                              properties:
                                branch:
                                  description: The name of a branch.
                                  maxLength: 255
                                  minLength: 1
                                  nullable: true
                                  type: string
                                commit:
                                  description: The whole hash of a commit.
                                  nullable: true
                                  pattern: ^[0-9a-f]{40}$
                                  type: string
                                semver:
                                  description: A range of versions, such as `>=4.2 <5`. The highest tag in it is used.
                                  maxLength: 128
                                  minLength: 1
                                  nullable: true
                                  type: string
                                tag:
                                  description: The name of a tag.
                                  maxLength: 255
                                  minLength: 1
                                  nullable: true
                                  type: string
                              type: object
                              x-kubernetes-map-type: atomic
                              x-kubernetes-validations:
                              - message: give only one of branch, tag, semver and commit
                                rule: "[has(self.branch), has(self.tag), has(self.semver), has(self.commit)].filter(x, x).size() <= 1"
                            releaseName:
                              description: For a chart, the name of the Helm release. The default is the Addon's name.
                              maxLength: 53
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            secretRef:
                              description: |-
                                A Secret in the hub's namespace with a username and a password, or for SSH with an identity
                                and known_hosts.
                              nullable: true
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            url:
                              description: >-
                                The repository, as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or
                                `USER@HOST:PATH`.
                              maxLength: 2048
                              pattern: ^(https?://[^@\s]+|ssh://([-\w.]+@)?[^@\s]+|[-\w.]+@[^@:/\s]+:[^@\s]+)$
                              type: string
                          required:
                          - url
                          type: object
                        helm:
                          description: A Helm chart to render for each cluster.
                          nullable: true
                          properties:
                            caSecretRef:
                              description: A Secret in the hub's namespace whose ca.crt is the repository's CA.
                              nullable: true
                              properties:
                                name:
                                  description: The name of the Secret.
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
                                Sets how the chart's crds/ folder is handled. Create, the default, creates missing CRDs and
                                upgrades those with the chart. Upgrade also takes over existing CRDs. Skip leaves them all
                                out.
                              enum:
                              - Create
                              - Upgrade
                              - Skip
                              type: string
                            digest:
                              description: >-
                                The digest of an OCI chart's manifest. If a version is given too, both must
                                match.
                              nullable: true
                              pattern: ^sha256:[0-9a-f]{64}$
                              type: string
                            interval:
                              description: How often the hub looks for a higher version in the range. The default is 5m.
                              maxLength: 32
                              nullable: true
                              pattern: ^([0-9]{1,6}(h|m|s))+$
                              type: string
                            plainHttp:
                              description: If true, the hub connects to an OCI registry without TLS.
                              type: boolean
                            releaseName:
                              description: The name of the Helm release. The default is the Addon's name.
                              maxLength: 53
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            repo:
                              description: |-
                                The URL of an `http://`, `https://` or `oci://` repository. It is absent for a chart that
                                `pennant deploy` has stored.
                              maxLength: 2048
                              nullable: true
                              pattern: ^(https?|oci)://[^@\s]+$
                              type: string
                            secretRef:
                              description: A Secret in the hub's namespace that has the repository's username and password.
                              nullable: true
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            verify:
                              description: Requires a cosign signature. A chart without a valid one is never rendered.
                              nullable: true
                              properties:
                                secretRef:
                                  description: |-
                                    A Secret in the hub's namespace with cosign public keys. A signature by any of them is
                                    enough.
                                  properties:
                                    name:
                                      description: The name of the Secret.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            version:
                              description: >-
                                The version of the chart, or a range such as `>=4.2 <5`, whose highest version
                                is used.
                              maxLength: 128
                              nullable: true
                              pattern: ^[v0-9xX*^~<>=!][-+.,|*^~<>=! A-Za-z0-9]*$
                              type: string
                          required:
                          - chart
                          type: object
                          x-kubernetes-validations:
                          - message: a chart from a repository needs a version
                            rule: "!has(self.repo) || has(self.version) || has(self.digest)"
                          - message: only a chart from an oci:// repository can be named by digest
                            rule: "!has(self.digest) || (has(self.repo) && self.repo.startsWith('oci://'))"
                          - message: only a chart from an oci:// repository can have its signature checked
                            rule: "!has(self.verify) || (has(self.repo) && self.repo.startsWith('oci://'))"
                        manifests:
                          description: |-
                            The objects to apply. A List is flattened. If this is absent or null the cluster is left
                            alone, and an empty list removes everything that was applied.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        oci:
                          description: Manifests, a kustomization or a chart in an OCI artifact.
                          nullable: true
                          properties:
                            caSecretRef:
                              description: A Secret in the hub's namespace whose ca.crt is the server's CA.
                              nullable: true
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            crds:
                              description: For a chart, how its crds/ folder is handled, as with helm.crds.
                              enum:
                              - Create
                              - Upgrade
                              - Skip
                              type: string
                            interval:
                              description: How often the hub looks for a change. The default is 1m.
                              maxLength: 32
                              nullable: true
                              pattern: ^([0-9]{1,6}(h|m|s))+$
                              type: string
                            path:
                              description: |-
                                The file or folder with the manifests, the kustomization or the chart. The default is the
                                top folder.
                              maxLength: 1024
                              type: string
                            plainHttp:
                              description: If true, the hub may connect without TLS.
                              type: boolean
                            ref:
                              description: What to follow. The default is the tag `latest`.
                              properties:
                                digest:
                                  description: The digest of the artifact's manifest.
                                  nullable: true
                                  pattern: ^sha256:[0-9a-f]{64}$
                                  type: string
                                semver:
                                  description: A range of versions, such as `>=4.2 <5`. The highest tag in it is used.
                                  maxLength: 128
                                  minLength: 1
                                  nullable: true
                                  type: string
                                tag:
                                  description: The name of a tag.
                                  maxLength: 128
                                  minLength: 1
                                  nullable: true
                                  type: string
                              type: object
                              x-kubernetes-map-type: atomic
                              x-kubernetes-validations:
                              - message: give only one of tag, semver and digest
                                rule: "[has(self.tag), has(self.semver), has(self.digest)].filter(x, x).size() <= 1"
                            releaseName:
                              description: For a chart, the name of the Helm release. The default is the Addon's name.
                              maxLength: 53
                              nullable: true
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            secretRef:
                              description: |-
                                A Secret in the hub's namespace with a username and a password, or for SSH with an identity
                                and known_hosts.
                              nullable: true
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            url:
                              description: The repository, as `oci://HOST/NAME`, without a tag.
                              maxLength: 2048
                              pattern: ^oci://[^@\s]+$
                              type: string
                            verify:
                              description: Requires a cosign signature. An artifact without a valid one is never rendered.
                              nullable: true
                              properties:
                                secretRef:
                                  description: |-
                                    A Secret in the hub's namespace with cosign public keys. A signature by any of them is
                                    enough.
                                  properties:
                                    name:
                                      description: The name of the Secret.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                          required:
                          - url
                          type: object
                        template:
                          description: YAML with MiniJinja expressions, which can use `values`, `cluster` and `addon`.
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          give only one of manifests (with contentRefs), template, helm, git, oci and
                          agent
                        rule: "[has(self.manifests) || has(self.contentRefs), has(self.template), has(self.helm), has(self.git), has(self.oci), has(self.agent)].filter(x, x).size() <= 1"
                    values:
                      description: A further layer of values for the selected clusters.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - clusterSelector
                  type: object
                maxItems: 500
                type: array
              removalLimit:
                description: |-
                  The number or percentage of clusters that may lose the Addon within an hour without
                  approval. The default is 10%. 100% also allows removing it from its last cluster, and
                  deleting it.
                maximum: 1000000.0
                minimum: 0.0
                nullable: true
                pattern: ^(100|[0-9]{1,2})%$
                x-kubernetes-int-or-string: true
              rollout:
                description: >-
                  Sets how a new revision reaches the clusters. If it is absent, they all get it
                  at once.
                nullable: true
                properties:
                  maxConcurrency:
                    description: |-
                      The number or percentage of clusters that may be changing at once. The default is all of
                      them.
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  maxFailures:
                    description: |-
                      The number or percentage of clusters that may fail before the rollout halts. The default is
                      0.
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  onFailure:
                    default: Halt
                    description: |-
                      When the rollout fails, Halt leaves the clusters as they are, and Rollback gives them the
                      last good revision.
                    enum:
                    - Halt
                    - Rollback
                    type: string
                  progressDeadline:
                    description: >-
                      The time that a cluster has to become Ready before it counts as failed. The
                      default is 10m.
                    nullable: true
                    pattern: ^([0-9]{1,6}[dhms]){1,4}$
                    type: string
                  stages:
                    description: |-
                      The groups of clusters to update first, in order. A cluster belongs to the first stage that
                      selects it, and all other clusters go last.
                    items:
                      properties:
                        approval:
                          description: If true, the stage starts only after `pennant rollout approve`.
                          type: boolean
                        clusterSelector:
                          description: Selects the stage's clusters from those that the Addon selects.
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
                          description: The name of the stage.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        optional:
                          description: >-
                            If true, the rollout skips the stage when it has no clusters. Otherwise it
                            stalls there.
                          type: boolean
                        soak:
                          description: |-
                            The time that the stage's clusters must stay Ready before the next stage starts, such as
                            10m.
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
                description: >-
                  The source of the manifests. If it is absent or null, every cluster is left as
                  it is.
                nullable: true
                properties:
                  agent:
                    description: An image for the agents themselves to upgrade to.
                    nullable: true
                    properties:
                      deadline:
                        description: The time that the new agent has to connect and take over. The default is 5m.
                        nullable: true
                        pattern: ^([1-9][0-9]{0,3}[hms]){1,3}$
                        type: string
                      image:
                        description: Pennant's image, with a tag or a digest.
                        maxLength: 512
                        pattern: ^[^\s@]+[:@][^\s/]+$
                        type: string
                    required:
                    - image
                    type: object
                  contentRefs:
                    description: References to more objects, which `pennant deploy` has stored on the hub.
                    items:
                      properties:
                        digest:
                          description: The digest of the stored content.
                          pattern: ^(hmac-)?sha256:[0-9a-f]{64}$
                          type: string
                      required:
                      - digest
                      type: object
                    maxItems: 2000
                    minItems: 1
                    nullable: true
                    type: array
                  git:
                    description: Manifests, a kustomization or a chart in a Git repository.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: A Secret in the hub's namespace whose ca.crt is the server's CA.
                        nullable: true
                        properties:
                          name:
                            description: The name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      crds:
                        description: For a chart, how its crds/ folder is handled, as with helm.crds.
                        enum:
                        - Create
                        - Upgrade
                        - Skip
                        type: string
                      interval:
                        description: How often the hub looks for a change. The default is 1m.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]{1,6}(h|m|s))+$
                        type: string
                      path:
                        description: |-
                          The file or folder with the manifests, the kustomization or the chart. The default is the
                          top folder.
                        maxLength: 1024
                        type: string
                      plainHttp:
                        description: If true, the hub may connect without TLS.
                        type: boolean
                      ref:
                        description: What to follow. The default is the repository's default branch.
                        properties:
                          branch:
                            description: The name of a branch.
                            maxLength: 255
                            minLength: 1
                            nullable: true
                            type: string
                          commit:
                            description: The whole hash of a commit.
                            nullable: true
                            pattern: ^[0-9a-f]{40}$
                            type: string
                          semver:
                            description: A range of versions, such as `>=4.2 <5`. The highest tag in it is used.
                            maxLength: 128
                            minLength: 1
                            nullable: true
                            type: string
                          tag:
                            description: The name of a tag.
                            maxLength: 255
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-validations:
                        - message: give only one of branch, tag, semver and commit
                          rule: "[has(self.branch), has(self.tag), has(self.semver), has(self.commit)].filter(x, x).size() <= 1"
                      releaseName:
                        description: For a chart, the name of the Helm release. The default is the Addon's name.
                        maxLength: 53
                        nullable: true
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      secretRef:
                        description: |-
                          A Secret in the hub's namespace with a username and a password, or for SSH with an identity
                          and known_hosts.
                        nullable: true
                        properties:
                          name:
                            description: The name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      url:
                        description: >-
                          The repository, as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or
                          `USER@HOST:PATH`.
                        maxLength: 2048
                        pattern: ^(https?://[^@\s]+|ssh://([-\w.]+@)?[^@\s]+|[-\w.]+@[^@:/\s]+:[^@\s]+)$
                        type: string
                    required:
                    - url
                    type: object
                  helm:
                    description: A Helm chart to render for each cluster.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: A Secret in the hub's namespace whose ca.crt is the repository's CA.
                        nullable: true
                        properties:
                          name:
                            description: The name of the Secret.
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
                          Sets how the chart's crds/ folder is handled. Create, the default, creates missing CRDs and
                          upgrades those with the chart. Upgrade also takes over existing CRDs. Skip leaves them all
                          out.
                        enum:
                        - Create
                        - Upgrade
                        - Skip
                        type: string
                      digest:
                        description: >-
                          The digest of an OCI chart's manifest. If a version is given too, both must
                          match.
                        nullable: true
                        pattern: ^sha256:[0-9a-f]{64}$
                        type: string
                      interval:
                        description: How often the hub looks for a higher version in the range. The default is 5m.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]{1,6}(h|m|s))+$
                        type: string
                      plainHttp:
                        description: If true, the hub connects to an OCI registry without TLS.
                        type: boolean
                      releaseName:
                        description: The name of the Helm release. The default is the Addon's name.
                        maxLength: 53
                        nullable: true
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      repo:
                        description: |-
                          The URL of an `http://`, `https://` or `oci://` repository. It is absent for a chart that
                          `pennant deploy` has stored.
                        maxLength: 2048
                        nullable: true
                        pattern: ^(https?|oci)://[^@\s]+$
                        type: string
                      secretRef:
                        description: A Secret in the hub's namespace that has the repository's username and password.
                        nullable: true
                        properties:
                          name:
                            description: The name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      verify:
                        description: Requires a cosign signature. A chart without a valid one is never rendered.
                        nullable: true
                        properties:
                          secretRef:
                            description: |-
                              A Secret in the hub's namespace with cosign public keys. A signature by any of them is
                              enough.
                            properties:
                              name:
                                description: The name of the Secret.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      version:
                        description: >-
                          The version of the chart, or a range such as `>=4.2 <5`, whose highest version
                          is used.
                        maxLength: 128
                        nullable: true
                        pattern: ^[v0-9xX*^~<>=!][-+.,|*^~<>=! A-Za-z0-9]*$
                        type: string
                    required:
                    - chart
                    type: object
                    x-kubernetes-validations:
                    - message: a chart from a repository needs a version
                      rule: "!has(self.repo) || has(self.version) || has(self.digest)"
                    - message: only a chart from an oci:// repository can be named by digest
                      rule: "!has(self.digest) || (has(self.repo) && self.repo.startsWith('oci://'))"
                    - message: only a chart from an oci:// repository can have its signature checked
                      rule: "!has(self.verify) || (has(self.repo) && self.repo.startsWith('oci://'))"
                  manifests:
                    description: |-
                      The objects to apply. A List is flattened. If this is absent or null the cluster is left
                      alone, and an empty list removes everything that was applied.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  oci:
                    description: Manifests, a kustomization or a chart in an OCI artifact.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: A Secret in the hub's namespace whose ca.crt is the server's CA.
                        nullable: true
                        properties:
                          name:
                            description: The name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      crds:
                        description: For a chart, how its crds/ folder is handled, as with helm.crds.
                        enum:
                        - Create
                        - Upgrade
                        - Skip
                        type: string
                      interval:
                        description: How often the hub looks for a change. The default is 1m.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]{1,6}(h|m|s))+$
                        type: string
                      path:
                        description: |-
                          The file or folder with the manifests, the kustomization or the chart. The default is the
                          top folder.
                        maxLength: 1024
                        type: string
                      plainHttp:
                        description: If true, the hub may connect without TLS.
                        type: boolean
                      ref:
                        description: What to follow. The default is the tag `latest`.
                        properties:
                          digest:
                            description: The digest of the artifact's manifest.
                            nullable: true
                            pattern: ^sha256:[0-9a-f]{64}$
                            type: string
                          semver:
                            description: A range of versions, such as `>=4.2 <5`. The highest tag in it is used.
                            maxLength: 128
                            minLength: 1
                            nullable: true
                            type: string
                          tag:
                            description: The name of a tag.
                            maxLength: 128
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-validations:
                        - message: give only one of tag, semver and digest
                          rule: "[has(self.tag), has(self.semver), has(self.digest)].filter(x, x).size() <= 1"
                      releaseName:
                        description: For a chart, the name of the Helm release. The default is the Addon's name.
                        maxLength: 53
                        nullable: true
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      secretRef:
                        description: |-
                          A Secret in the hub's namespace with a username and a password, or for SSH with an identity
                          and known_hosts.
                        nullable: true
                        properties:
                          name:
                            description: The name of the Secret.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      url:
                        description: The repository, as `oci://HOST/NAME`, without a tag.
                        maxLength: 2048
                        pattern: ^oci://[^@\s]+$
                        type: string
                      verify:
                        description: Requires a cosign signature. An artifact without a valid one is never rendered.
                        nullable: true
                        properties:
                          secretRef:
                            description: |-
                              A Secret in the hub's namespace with cosign public keys. A signature by any of them is
                              enough.
                            properties:
                              name:
                                description: The name of the Secret.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                    required:
                    - url
                    type: object
                  template:
                    description: YAML with MiniJinja expressions, which can use `values`, `cluster` and `addon`.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: >-
                    give only one of manifests (with contentRefs), template, helm, git, oci and
                    agent
                  rule: "[has(self.manifests) || has(self.contentRefs), has(self.template), has(self.helm), has(self.git), has(self.oci), has(self.agent)].filter(x, x).size() <= 1"
              team:
                description: >-
                  The Team that confines the Addon to its clusters, its executor and its
                  credentials.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              values:
                description: |-
                  The first layer of values for the template or chart. Each later layer is applied to it as a
                  JSON Merge Patch.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesFrom:
                description: |-
                  Further layers of values, from Secrets and ConfigMaps. Unless one is shared, it is read from
                  each cluster's namespace on the hub.
                items:
                  properties:
                    configMapRef:
                      description: The ConfigMap that holds the values as YAML.
                      nullable: true
                      properties:
                        key:
                          description: The key to read. The default is the object's only key, or else values.yaml.
                          nullable: true
                          type: string
                        name:
                          description: The name of the object.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        optional:
                          description: If true, a missing object or key gives no values instead of an error.
                          type: boolean
                        shared:
                          description: |-
                            If true, one object in the hub's namespace serves every cluster, and a change to it is a new
                            revision.
                          type: boolean
                      required:
                      - name
                      type: object
                    secretRef:
                      description: The Secret that holds the values as YAML. The fields that they reach are hidden.
                      nullable: true
                      properties:
                        key:
                          description: The key to read. The default is the object's only key, or else values.yaml.
                          nullable: true
                          type: string
                        name:
                          description: The name of the object.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                        optional:
                          description: If true, a missing object or key gives no values instead of an error.
                          type: boolean
                        shared:
                          description: |-
                            If true, one object in the hub's namespace serves every cluster, and a change to it is a new
                            revision.
                          type: boolean
                      required:
                      - name
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: give one of secretRef and configMapRef
                    rule: has(self.secretRef) != has(self.configMapRef)
                maxItems: 16
                type: array
              valuesTemplate:
                description: |-
                  The second layer of values, as YAML with MiniJinja expressions, which can use `cluster`,
                  `addon` and the first layer's `values`.
                maxLength: 262144
                nullable: true
                type: string
              work:
                description: Options that the hub copies into each ManifestWork that it generates.
                properties:
                  adopt:
                    description: The tool that the agent takes existing objects over from.
                    enum:
                    - helm
                    - ocm
                    - null
                    nullable: true
                    type: string
                  deleteOption:
                    description: |-
                      Sets what happens to objects that leave a work, and to all of them when a cluster loses the
                      Addon.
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
                        description: Selects the objects that SelectivelyOrphan leaves on the cluster.
                        nullable: true
                        properties:
                          orphaningRules:
                            default: []
                            description: An object that matches any of these rules is left on the cluster.
                            items:
                              description: In each field, * matches any run of characters.
                              properties:
                                group:
                                  description: The API group to match. If it is empty, it matches the core group.
                                  type: string
                                name:
                                  description: The name to match.
                                  type: string
                                namespace:
                                  description: |-
                                    The namespace to match. If it is empty, it matches cluster-scoped objects and those in the
                                    work's namespace.
                                  type: string
                                resource:
                                  description: The resource to match, in lower case and plural, such as deployments.
                                  type: string
                              required:
                              - name
                              - resource
                              type: object
                            maxItems: 500
                            type: array
                        type: object
                      ttlSecondsAfterFinished:
                        description: Pennant does not support this field of Open Cluster Management, and refuses it.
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
                    description: Rules that make a work's objects stop taking on new tasks before an update.
                    items:
                      properties:
                        patch:
                          description: |-
                            The patch that tells an object to stop taking on new tasks. The agent removes it after the
                            update.
                          x-kubernetes-preserve-unknown-fields: true
                        target:
                          description: Selects the work's objects to drain. A rule that matches none stalls the work.
                          properties:
                            group:
                              description: The API group to match. An empty string is the core group.
                              nullable: true
                              type: string
                            kind:
                              description: The kind to match.
                              nullable: true
                              type: string
                            name:
                              description: The name to match.
                              nullable: true
                              type: string
                            namespace:
                              description: The namespace to match.
                              nullable: true
                              type: string
                          type: object
                        timeout:
                          description: |-
                            The time that draining may take before the update stalls, such as 90s or 1h30m. The default
                            is 10m.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,6}(h|m|s))+$
                          type: string
                        type:
                          default: StrategicMerge
                          description: |-
                            The type of the patch. StrategicMerge merges as kubectl patch does, and JSONPatch follows
                            RFC 6902.
                          enum:
                          - StrategicMerge
                          - JSONPatch
                          type: string
                        until:
                          description: A CEL expression over `object` that is true once the object has drained.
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
                      With PauseAndDrain, an update or a handover first drains the work's dependents, and then the
                      work. The default is Direct.
                    enum:
                    - Direct
                    - PauseAndDrain
                    type: string
                  executor:
                    description: The identity that the agent impersonates to write and prune the objects.
                    nullable: true
                    properties:
                      subject:
                        description: The subject to impersonate.
                        properties:
                          serviceAccount:
                            description: A ServiceAccount on the managed cluster.
                            properties:
                              name:
                                description: The name of the ServiceAccount.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                              namespace:
                                description: The namespace of the ServiceAccount.
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          type:
                            description: The kind of the subject.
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
                    description: >-
                      The agent instance that runs each work. If it is absent, the default instance
                      does.
                    maxLength: 32
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  manifestConfigs:
                    description: >-
                      Rules for particular objects. Each setting comes from the first matching entry
                      that has it.
                    items:
                      properties:
                        conditionRules:
                          description: |-
                            Rules that compute conditions from the live object. A condition named Ready replaces the
                            usual health check.
                          items:
                            properties:
                              celExpressions:
                                description: CEL expressions over `object`. The condition is true when all of them are.
                                items:
                                  type: string
                                maxItems: 16
                                type: array
                              condition:
                                description: >-
                                  The type of the condition to set. WellKnownConditions knows Complete, for Jobs
                                  and Pods.
                                maxLength: 63
                                type: string
                              message:
                                description: The message to give the condition.
                                nullable: true
                                type: string
                              messageExpression:
                                description: A CEL expression over `object` and `result` that gives the message instead.
                                nullable: true
                                type: string
                              type:
                                description: WellKnownConditions uses a built-in rule, and CEL uses celExpressions.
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
                          description: Rules that copy values from the live object into status.resources.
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
                                      description: The path of the value, in kubectl's JSONPath.
                                      type: string
                                    version:
                                      description: >-
                                        If set, the value is reported only when the manifest has this API version, such
                                        as v1.
                                      nullable: true
                                      type: string
                                  required:
                                  - name
                                  - path
                                  type: object
                                maxItems: 32
                                type: array
                              type:
                                description: |-
                                  WellKnownStatus reports the usual counts of a workload. JSONPaths reports the values that
                                  jsonPaths lists.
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
                          description: Both values are accepted and have no effect, because Pennant always watches.
                          enum:
                          - Poll
                          - Watch
                          - null
                          nullable: true
                          type: string
                        resourceIdentifier:
                          description: |-
                            Selects the objects that these rules apply to. In each field, * matches any run of
                            characters.
                          properties:
                            group:
                              description: The API group to match. If it is empty, it matches the core group.
                              type: string
                            name:
                              description: The name to match.
                              type: string
                            namespace:
                              description: |-
                                The namespace to match. If it is empty, it matches cluster-scoped objects and those in the
                                work's namespace.
                              type: string
                            resource:
                              description: The resource to match, in lower case and plural, such as deployments.
                              type: string
                          required:
                          - name
                          - resource
                          type: object
                        updateStrategy:
                          description: Sets how the agent keeps the objects up to date.
                          nullable: true
                          properties:
                            serverSideApply:
                              description: Settings for Update and ServerSideApply.
                              nullable: true
                              properties:
                                fieldManager:
                                  description: |-
                                    Only the value work-agent is accepted, and it has no effect. The field manager is always
                                    `pennant/<work>`.
                                  maxLength: 128
                                  nullable: true
                                  type: string
                                  x-kubernetes-validations:
                                  - message: "fieldManager is not supported: the manager is always pennant/<work>"
                                    rule: self == 'work-agent'
                                force:
                                  description: |-
                                    If true, the agent takes over fields that a controller has changed. It undoes hand edits
                                    either way.
                                  type: boolean
                                ignoreFields:
                                  description: >-
                                    Fields that the agent sets when it creates the object, and then leaves to
                                    others.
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
                                        description: Pennant does not support this field of Open Cluster Management, and refuses it.
                                        items:
                                          type: string
                                        nullable: true
                                        type: array
                                      jsonPaths:
                                        description: The fields to ignore, in kubectl's JSONPath.
                                        items:
                                          type: string
                                        maxItems: 64
                                        type: array
                                      jsonPointers:
                                        description: The fields to ignore, as JSON Pointers.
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
                                Sets when the agent writes the object. Update takes the manifest's fields from any
                                controller, and ServerSideApply does so only with force. CreateOnly never changes an object
                                that exists, and ReadOnly never writes it at all.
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
            x-kubernetes-validations:
            - message: a team's Addon runs as the Team's executor, so leave work.executor out
              rule: "!has(self.team) || !has(self.work) || !has(self.work.executor)"
          status:
            default: {}
            description: The status shows how far the rollout has come.
            nullable: true
            properties:
              conditions:
                description: The Addon's conditions, which are Ready, Reconciling, Stalled and Paused.
                items:
                  properties:
                    lastTransitionTime:
                      description: The time when the condition's status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: An explanation of the reason, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: One word, for programs, that says why the condition has this status.
                      type: string
                    status:
                      description: Shows whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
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
                description: The number of clusters that the Addon selects.
                format: int64
                type: integer
              failed:
                default: 0
                description: |-
                  The number of clusters where the current revision has failed or cannot be rendered, whether
                  or not they have been paused since.
                format: int64
                type: integer
              heldRemovals:
                description: The removals that wait for `pennant rollout approve`.
                nullable: true
                properties:
                  clusters:
                    description: The names of the first hundred of those clusters.
                    items:
                      type: string
                    type: array
                  count:
                    description: The number of clusters whose removal is held.
                    format: int64
                    type: integer
                  id:
                    description: |-
                      Identifies exactly this set of clusters. Put it in the annotation pennant.dev/approve to
                      approve the removals.
                    type: string
                required:
                - clusters
                - count
                - id
                type: object
              holdouts:
                description: >-
                  Up to ten of the clusters that hold the rollout back, with the most serious
                  first.
                items:
                  properties:
                    cluster:
                      description: The name of the cluster.
                      type: string
                    message:
                      description: An explanation of the reason, for people.
                      type: string
                    reason:
                      description: One word, for programs, that says why the cluster holds the rollout back.
                      type: string
                  required:
                  - cluster
                  - message
                  - reason
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: >-
                  The generation that this status describes. It is -1 until the first status is
                  written.
                format: int64
                type: integer
              offline:
                default: 0
                description: The number of clusters whose agent is not connected.
                format: int64
                type: integer
              patched:
                default: 0
                description: The number of clusters whose work has patches of its own.
                format: int64
                type: integer
              paused:
                default: 0
                description: The number of clusters where the addon is paused.
                format: int64
                type: integer
              pauses:
                description: The Addon's pause. It is listed once every cluster has acknowledged it.
                items:
                  description: Each entry is one pause, as its annotations state it.
                  properties:
                    by:
                      description: The value of the annotation pennant.dev/paused-by.
                      nullable: true
                      type: string
                    id:
                      description: An id that changes whenever one of the pause annotations does.
                      type: string
                    object:
                      description: The paused object, if the scope is Object.
                      nullable: true
                      type: string
                    reason:
                      description: The value of the annotation pennant.dev/pause-reason.
                      nullable: true
                      type: string
                    scope:
                      description: The kind of object that has the pause annotations.
                      enum:
                      - ManifestWork
                      - ManagedCluster
                      - Addon
                      - AppliedWork
                      - Object
                      type: string
                    since:
                      description: |-
                        The value of the annotation pennant.dev/paused-at. On a managed cluster it defaults to the
                        time when the pause was written.
                      nullable: true
                      type: string
                    until:
                      description: The value of the annotation pennant.dev/paused-until.
                      nullable: true
                      type: string
                    value:
                      description: The value of the annotation pennant.dev/paused.
                      type: string
                  required:
                  - id
                  - scope
                  - value
                  type: object
                type: array
              percent:
                default: 0
                description: The ready clusters as a percentage of desired plus removing, rounded down.
                format: int64
                type: integer
              problems:
                description: Up to 5,000 clusters that have failed or are blocked, grouped by cause.
                items:
                  properties:
                    clusters:
                      description: The names of the clusters.
                      items:
                        type: string
                      type: array
                    failed:
                      description: True if the clusters count as failed. Otherwise they are blocked.
                      type: boolean
                    message:
                      description: An explanation of the reason, for people. Only the first twenty causes have one.
                      type: string
                    reason:
                      description: One word, for programs, that names the cause.
                      type: string
                  required:
                  - clusters
                  - failed
                  - reason
                  type: object
                type: array
              ready:
                default: 0
                description: |-
                  The number of clusters that are Ready with the current revision. An offline cluster counts
                  as it last reported.
                format: int64
                type: integer
              removing:
                default: 0
                description: The number of clusters that are no longer selected and still have the addon.
                format: int64
                type: integer
              retried:
                description: The last value of the annotation pennant.dev/retry that the hub acted on.
                type: string
              revision:
                description: The number of the revision that matches the current spec.
                format: int64
                type: integer
              revisions:
                description: The last ten revisions, oldest first.
                items:
                  properties:
                    approvals:
                      description: Who has approved the revision's stages.
                      items:
                        properties:
                          at:
                            description: The time when the hub saw the approval.
                            type: string
                          by:
                            description: The user who approved it, as the API server knows them.
                            type: string
                          stage:
                            description: The name of the stage.
                            type: string
                        required:
                        - at
                        - by
                        - stage
                        type: object
                      type: array
                    cause:
                      description: >-
                        The value that the Addon's annotation kubernetes.io/change-cause got with this
                        revision.
                      type: string
                    changed:
                      description: The fields of the spec in which it differs from the revision before.
                      type: string
                    created:
                      description: The time when the hub first saw the revision.
                      type: string
                    digest:
                      description: The digest of the stored content that holds the revision's spec.
                      type: string
                    number:
                      description: The revision's number. A return to an earlier spec gets a new number.
                      format: int64
                      type: integer
                    outcome:
                      description: The result of the revision's rollout.
                      enum:
                      - Rolling
                      - Good
                      - Failed
                      - Superseded
                      type: string
                    pins:
                      description: What each of the revision's fetched sources was resolved to.
                      items:
                        properties:
                          content:
                            description: The stored content that the revision has in its place.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          followed:
                            description: The branch or the tag that the source followed, if any.
                            nullable: true
                            type: string
                          from:
                            description: The source, at the commit, digest or version that was fetched.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          override:
                            description: The index of the override that has the source. It is absent for spec.source.
                            format: uint
                            minimum: 0.0
                            nullable: true
                            type: integer
                        required:
                        - content
                        - from
                        type: object
                      type: array
                    source:
                      description: A short description of the revision's source.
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
                description: The stage that the rollout is in. It is absent once the rollout is over.
                type: string
              stages:
                description: How far each stage has come, in order. The counts add up to the Addon's.
                items:
                  properties:
                    desired:
                      default: 0
                      description: The number of clusters in the stage.
                      format: int64
                      type: integer
                    name:
                      description: The name of the stage.
                      type: string
                    ready:
                      default: 0
                      description: The number of those that are Ready with the current revision.
                      format: int64
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              teamSelector:
                description: The selector of the Addon's Team. A cluster has to match it too.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              undo:
                description: |-
                  The settings that `pennant rollout undo` restores, if the last change was to more than the
                  revision.
                nullable: true
                properties:
                  revision:
                    description: True if the same change also made a new revision.
                    type: boolean
                  settings:
                    description: The earlier values of clusterSelector, rollout and removalLimit.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - revision
                - settings
                type: object
              unready:
                default: 0
                description: >-
                  The number of connected, unpaused clusters that have the current revision and
                  are not Ready.
                format: int64
                type: integer
              unresolved:
                description: |-
                  If true, the spec has changed and has no revision yet, because the hub has not fetched its
                  source or its shared values.
                type: boolean
              updated:
                default: 0
                description: The number of selected clusters that have been given the current revision.
                format: int64
                type: integer
              warnings:
                description: Up to ten warnings about this revision. They do not hold the rollout back.
                items:
                  type: string
                type: array
              works:
                description: |-
                  The number of clusters that have the Addon's work, whether or not they are selected.
                  Deleting the Addon removes it from all of them.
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
  name: debugsessions.pennant.dev
spec:
  group: pennant.dev
  names:
    kind: DebugSession
    plural: debugsessions
    shortNames:
    - pds
    singular: debugsession
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.work
      name: Work
      type: string
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .status.access
      name: Access
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A DebugSession is one person's access to one work. `pennant debug` and `pennant
          kubectl` create it, and the hub deletes it.
        properties:
          spec:
            default: {}
            description: The spec says who asks for what. Only renewTime can change.
            properties:
              access:
                default: none
                description: >-
                  The level that the person asks for. They need the verb of that name on
                  debugsessions.
                enum:
                - none
                - read
                - debug
                type: string
              reason:
                description: Why the person needs access.
                maxLength: 400
                nullable: true
                type: string
              renewTime:
                default: ""
                description: When the person last renewed the session.
                maxLength: 64
                type: string
              seconds:
                default: 0
                description: How long the session may last from its creation.
                format: int64
                maximum: 43200.0
                minimum: 0.0
                type: integer
              ticketSha256:
                default: ""
                description: The SHA-256 of the ticket that opens the session, in hex.
                maxLength: 64
                type: string
              user:
                default: ""
                description: The person's name. The API server refuses any but the caller's own.
                maxLength: 256
                type: string
              work:
                default: ""
                description: The name of the work.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The status says how far the session has come, and how to reach it.
            nullable: true
            properties:
              access:
                default: none
                description: The level in force, which is the lower of the person's and the agent's.
                enum:
                - none
                - read
                - debug
                type: string
              address:
                default: ""
                description: That replica's admin address.
                type: string
              caSha256:
                default: ""
                description: The SHA-256 of the hub's CA certificate, in hex.
                type: string
              defaultNamespace:
                default: ""
                description: The namespace that kubectl starts in.
                type: string
              message:
                default: ""
                description: Why the session has ended.
                type: string
              phase:
                default: Pending
                description: Pending waits for the agent, and Ready waits for the ticket.
                enum:
                - Pending
                - Ready
                - Open
                - Ended
                type: string
              replica:
                default: ""
                description: The hub replica that holds the agent's end of the tunnel.
                type: string
              service:
                default: ""
                description: |-
                  The Service that leads to the hub, as NAMESPACE/NAME. If it is empty, callers use the
                  address.
                type: string
            type: object
        required: []
        title: DebugSession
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
  name: teams.pennant.dev
spec:
  group: pennant.dev
  names:
    categories:
    - pennant
    kind: Team
    plural: teams
    singular: team
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.executor.subject.serviceAccount.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.executor.subject.serviceAccount.name
      name: Executor
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A Team confines the Addons that name it to some clusters, one executor and the
          team's own credentials.
        properties:
          spec:
            description: The spec says where the team's Addons may run, and with which rights.
            properties:
              clusterSelector:
                description: >-
                  Selects the clusters that the team's Addons may select from, and {} allows all
                  of them.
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
              executor:
                description: The identity that the agent impersonates for all of the team's Addons.
                properties:
                  subject:
                    description: The subject to impersonate.
                    properties:
                      serviceAccount:
                        description: A ServiceAccount on the managed cluster.
                        properties:
                          name:
                            description: The name of the ServiceAccount.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                          namespace:
                            description: The namespace of the ServiceAccount.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                      type:
                        description: The kind of the subject.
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
            required:
            - clusterSelector
            - executor
            type: object
        required:
        - spec
        title: Team
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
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
        description: >-
          A request carries one query to an agent. It is deleted once its answer has been
          read.
        properties:
          spec:
            default: {}
            description: The spec holds the query.
            properties:
              key:
                default: ""
                description: The client's X25519 public key, in base64. The answer is encrypted for this key.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The query, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part of the answer that the client has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that the query is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The status holds the latest part of the answer.
            nullable: true
            properties:
              data:
                description: The data of this part, which is compressed, encrypted and in base64.
                type: string
              error:
                description: The error that ended the answer early.
                type: string
              key:
                description: |-
                  The public key of the process that answers. It is absent until a process has claimed the
                  request.
                type: string
              last:
                default: false
                description: True if this is the last part.
                type: boolean
              part:
                default: 0
                description: The number of this part, counted from 1.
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
        description: >-
          A request carries one query to an agent. It is deleted once its answer has been
          read.
        properties:
          spec:
            default: {}
            description: The spec holds the query.
            properties:
              key:
                default: ""
                description: The client's X25519 public key, in base64. The answer is encrypted for this key.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The query, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part of the answer that the client has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that the query is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The status holds the latest part of the answer.
            nullable: true
            properties:
              data:
                description: The data of this part, which is compressed, encrypted and in base64.
                type: string
              error:
                description: The error that ended the answer early.
                type: string
              key:
                description: |-
                  The public key of the process that answers. It is absent until a process has claimed the
                  request.
                type: string
              last:
                default: false
                description: True if this is the last part.
                type: boolean
              part:
                default: 0
                description: The number of this part, counted from 1.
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
        description: >-
          A request carries one query to an agent. It is deleted once its answer has been
          read.
        properties:
          spec:
            default: {}
            description: The spec holds the query.
            properties:
              key:
                default: ""
                description: The client's X25519 public key, in base64. The answer is encrypted for this key.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The query, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part of the answer that the client has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that the query is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The status holds the latest part of the answer.
            nullable: true
            properties:
              data:
                description: The data of this part, which is compressed, encrypted and in base64.
                type: string
              error:
                description: The error that ended the answer early.
                type: string
              key:
                description: |-
                  The public key of the process that answers. It is absent until a process has claimed the
                  request.
                type: string
              last:
                default: false
                description: True if this is the last part.
                type: boolean
              part:
                default: 0
                description: The number of this part, counted from 1.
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
        description: >-
          A request carries one query to an agent. It is deleted once its answer has been
          read.
        properties:
          spec:
            default: {}
            description: The spec holds the query.
            properties:
              key:
                default: ""
                description: The client's X25519 public key, in base64. The answer is encrypted for this key.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The query, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part of the answer that the client has read.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that the query is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The status holds the latest part of the answer.
            nullable: true
            properties:
              data:
                description: The data of this part, which is compressed, encrypted and in base64.
                type: string
              error:
                description: The error that ended the answer early.
                type: string
              key:
                description: |-
                  The public key of the process that answers. It is absent until a process has claimed the
                  request.
                type: string
              last:
                default: false
                description: True if this is the last part.
                type: boolean
              part:
                default: 0
                description: The number of this part, counted from 1.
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
  name: planrequests.pennant.dev
spec:
  group: pennant.dev
  names:
    kind: PlanRequest
    plural: planrequests
    shortNames:
    - ppr
    singular: planrequest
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
        description: >-
          A request carries one query to an agent. It is deleted once its answer has been
          read.
        properties:
          spec:
            default: {}
            description: The spec holds the query.
            properties:
              key:
                default: ""
                description: The client's X25519 public key, in base64. The answer is encrypted for this key.
                maxLength: 64
                type: string
              question:
                default: ""
                description: The query, as JSON.
                maxLength: 65536
                type: string
              received:
                default: 0
                description: The number of the last part of the answer that the client has read.
                format: int64
                type: integer
              upload:
                description: The data of that part, which is compressed, encrypted and in base64.
                maxLength: 600000
                type: string
              uploadPart:
                description: The number of the latest part of the upload, counted from 1.
                format: int64
                type: integer
              work:
                default: ""
                description: The name of the work that the query is about.
                maxLength: 63
                type: string
            type: object
          status:
            default: {}
            description: The status holds the latest part of the answer.
            nullable: true
            properties:
              data:
                description: The data of this part, which is compressed, encrypted and in base64.
                type: string
              error:
                description: The error that ended the answer early.
                type: string
              key:
                description: |-
                  The public key of the process that answers. It is absent until a process has claimed the
                  request.
                type: string
              last:
                default: false
                description: True if this is the last part.
                type: boolean
              part:
                default: 0
                description: The number of this part, counted from 1.
                format: int64
                type: integer
              uploaded:
                description: The number of the last part of the upload that has been read.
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-debug-session
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: >-
      oldObject == null || object.spec != oldObject.spec ||
      has(object.metadata.finalizers)
    name: spec
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - debugsessions
  validations:
  - expression: object.spec.user == request.userInfo.username
    messageExpression: "'spec.user must be your own name, ' + request.userInfo.username"
    reason: Invalid
  - expression: authorizer.requestResource.check(string(object.spec.access)).allowed()
    messageExpression: "'you lack the verb ' + string(object.spec.access) + ' on debugsessions in the namespace ' + request.namespace"
    reason: Forbidden
  - expression: >-
      oldObject == null || ( object.spec.work == oldObject.spec.work &&
      object.spec.user == oldObject.spec.user && object.spec.access == oldObject.spec.access &&
      object.spec.seconds == oldObject.spec.seconds && object.spec.?reason ==
      oldObject.spec.?reason && object.spec.ticketSha256 == oldObject.spec.ticketSha256)
    message: only spec.renewTime can change
    reason: Invalid
  - expression: "!has(object.metadata.finalizers)"
    message: a session takes no finalizer
    reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-debug-session
spec:
  policyName: pennant-debug-session
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-approval
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - addons
  validations:
  - expression: >-
      variables.value == '' || (oldObject != null && variables.value ==
      oldObject.metadata.?annotations[?'pennant.dev/approve-stage'].orValue('')) ||
      variables.value.split('/', 3)[?2] == optional.of(request.userInfo.username)
    messageExpression: "'pennant.dev/approve-stage must be REVISION/STAGE/' + request.userInfo.username"
    reason: Forbidden
  variables:
  - expression: object.metadata.?annotations[?'pennant.dev/approve-stage'].orValue('')
    name: value
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-approval
spec:
  policyName: pennant-approval
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-team
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: "!authorizer.group('pennant.dev').resource('teams').check('use').allowed()"
    name: not-for-all-teams
  - expression: >-
      request.operation != 'UPDATE' || !( request.userInfo.username in
      ['system:kube-controller-manager',
      'system:serviceaccount:kube-system:generic-garbage-collector'] || (authorizer.requestResource.check('pause').allowed() &&
      !authorizer.requestResource.check('update').allowed()))
    name: not-a-responder
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - addons
  validations:
  - expression: >-
      variables.new in ['', '-'] ||
      authorizer.group('pennant.dev').resource('teams').name(variables.new).check('use').allowed()
    messageExpression: "'you lack the verb use on the Team ' + variables.new"
    reason: Forbidden
  - expression: >-
      variables.old in ['', '-', variables.new] ||
      authorizer.group('pennant.dev').resource('teams').name(variables.old).check('use').allowed()
    message: the Addon belongs to a Team on which you lack the verb use
    reason: Forbidden
  - expression: "!('' in [variables.new, variables.old]) || !authorizer.group('pennant.dev').resource('teams').check('confined').allowed()"
    message: an Addon without spec.team takes the verb use on all Teams
    reason: Forbidden
  variables:
  - expression: "object == null ? '-' : string(object.spec.?team.orValue(''))"
    name: new
  - expression: "oldObject == null ? '-' : string(oldObject.spec.?team.orValue(''))"
    name: old
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-team
spec:
  policyName: pennant-team
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pennant-teamless
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: "!authorizer.group('pennant.dev').resource('teams').check('use').allowed()"
    name: not-for-all-teams
  - expression: >-
      request.operation != 'UPDATE' || !( request.userInfo.username in
      ['system:kube-controller-manager',
      'system:serviceaccount:kube-system:generic-garbage-collector'] || (authorizer.requestResource.check('pause').allowed() &&
      !authorizer.requestResource.check('update').allowed()))
    name: not-a-responder
  matchConstraints:
    resourceRules:
    - apiGroups:
      - pennant.dev
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - addons
  paramKind:
    apiVersion: pennant.dev/v1
    kind: Team
  validations:
  - expression: >-
      (object == null || has(object.spec.team)) && (oldObject == null ||
      has(oldObject.spec.team))
    message: an Addon without spec.team takes the verb use on all Teams
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pennant-teamless
spec:
  paramRef:
    parameterNotFoundAction: Allow
    selector: {}
  policyName: pennant-teamless
  validationActions:
  - Deny
