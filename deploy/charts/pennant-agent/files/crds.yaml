apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appliedworks.pennant.dev
spec:
  group: pennant.dev
  names:
    categories:
    - pennant
    kind: AppliedWork
    plural: appliedworks
    shortNames:
    - paw
    singular: appliedwork
  scope: Cluster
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
        description: >-
          An AppliedWork is the agent's record of the work with the same name, on the
          managed cluster. Annotate it with pennant.dev/paused=true to pause the work, with or
          without a hub.
        properties:
          spec:
            default: {}
            description: The spec is the agent's record of what it has applied. Only the agent writes it.
            properties:
              dependsOn:
                description: The names of the works that this work depends on.
                items:
                  type: string
                type: array
              drain:
                description: The drains that the work asks for or takes part in.
                properties:
                  drainedFor:
                    description: The ids of the updates that this work has drained for.
                    items:
                      type: string
                    type: array
                  handedOver:
                    description: True if the work has come from another instance, which counts as an update.
                    type: boolean
                  state:
                    description: >-
                      Shows whether the work's own objects are drained. If it is absent, they are
                      Running.
                    enum:
                    - Running
                    - Draining
                    - Drained
                    type: string
                  timeoutSeconds:
                    description: |-
                      The longest timeout of the work's drain rules. It is absent if the work has nothing to
                      drain.
                    format: int64
                    nullable: true
                    type: integer
                  update:
                    description: |-
                      The update of this work that is in progress. While it lasts, the works that depend on this
                      one stay drained.
                    nullable: true
                    properties:
                      id:
                        description: The unique id of the update.
                        type: string
                      phase:
                        description: |-
                          Draining holds the update back, and Applying writes it. Settling keeps the dependents
                          drained until the work is Ready.
                        enum:
                        - Draining
                        - Applying
                        - Settling
                        type: string
                    required:
                    - id
                    - phase
                    type: object
                type: object
              inventory:
                description: Every object that the work has written or is about to write.
                items:
                  description: Each entry lists the objects of one kind in one namespace.
                  properties:
                    group:
                      description: The API group of the objects. It is absent for the core group.
                      type: string
                    kind:
                      description: The kind of the objects.
                      type: string
                    namespace:
                      description: The namespace of the objects. It is absent if the kind is cluster-scoped.
                      type: string
                    objects:
                      description: The objects of this kind in this namespace.
                      items:
                        properties:
                          digest:
                            description: >-
                              The digest of the manifest that was last applied. For a Secret it is a keyed
                              digest.
                            nullable: true
                            type: string
                          hadSecrets:
                            description: >-
                              True if a manifest of the object has had secret fields, which its older pods
                              may still hold.
                            type: boolean
                          mutated:
                            description: |-
                              A digest of each field that admission changed in the last write, so that the change is not
                              taken for drift.
                            items:
                              type: string
                            type: array
                          name:
                            description: The name of the object.
                            type: string
                          outcome:
                            description: The result of a Job or a hook that has ended.
                            enum:
                            - Succeeded
                            - Failed
                            - null
                            nullable: true
                            type: string
                          paused:
                            description: True if the object has a pause annotation of its own.
                            type: boolean
                          prune:
                            description: The object's own rule for pruning, as it was when the object was applied.
                            enum:
                            - Always
                            - Never
                            - ReadOnly
                            - null
                            nullable: true
                            type: string
                          stamp:
                            description: A digest of the object's managedFields from when it last matched its manifest.
                            nullable: true
                            type: string
                          uid:
                            description: The UID of the object. It is absent until the agent has seen the object.
                            nullable: true
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                    resource:
                      description: The kind's resource name, such as deployments.
                      type: string
                  required:
                  - kind
                  - objects
                  - resource
                  type: object
                type: array
              release:
                description: The progress of the latest bundle, which decides the Helm hooks that run next.
                properties:
                  adopted:
                    description: The tool that the agent has already adopted the objects from.
                    enum:
                    - helm
                    - ocm
                    - null
                    nullable: true
                    type: string
                  digest:
                    description: The digest of the latest bundle.
                    type: string
                  hooks:
                    description: The digest of the latest bundle's hooks.
                    type: string
                  installed:
                    description: True once a bundle has been applied in full, so that the next one is an upgrade.
                    type: boolean
                  name:
                    description: The namespace and name of the Helm release that the latest bundle belongs to.
                    type: string
                  number:
                    description: The number of bundles that the agent has begun to apply.
                    format: int64
                    type: integer
                  stage:
                    description: >-
                      The step that the latest bundle has reached. If it is absent, the step is
                      PreHooks.
                    enum:
                    - PreHooks
                    - Objects
                    - PostHooks
                    - Done
                    type: string
                type: object
              workGeneration:
                description: The generation of the ManifestWork that the agent last received.
                format: int64
                type: integer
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
        title: AppliedWork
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
  name: agentupgrades.pennant.dev
spec:
  group: pennant.dev
  names:
    categories:
    - pennant
    kind: AgentUpgrade
    plural: agentupgrades
    singular: agentupgrade
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          An AgentUpgrade is on a managed cluster, and is named after the agent instance
          that acts on it. Deleting it leaves the agent as it is.
        properties:
          spec:
            description: The spec names the image that the agent is to run.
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
          status:
            default: {}
            description: The status shows how far the upgrade has come.
            nullable: true
            properties:
              conditions:
                description: The upgrade's conditions, which are Ready and Stalled.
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
              observedGeneration:
                default: -1
                description: >-
                  The generation that this status describes. It is -1 until the first status is
                  written.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: AgentUpgrade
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
