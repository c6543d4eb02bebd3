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
          The work of this name as the agent sees it. Annotate it with
          pennant.dev/paused=true to pause the work, with or without a hub.
        properties:
          spec:
            default: {}
            description: The agent's record of what it has applied. Only the agent writes it.
            properties:
              dependsOn:
                description: The works that it depends on.
                items:
                  type: string
                type: array
              drain:
                description: The drains that the work asks for or takes part in.
                properties:
                  drainedFor:
                    description: The ids of the updates that it has drained for.
                    items:
                      type: string
                    type: array
                  handedOver:
                    description: It has come from another instance, which counts as an update.
                    type: boolean
                  state:
                    description: Where the work's own objects stand.
                    enum:
                    - Running
                    - Draining
                    - Drained
                    type: string
                  timeoutSeconds:
                    description: >-
                      The longest timeout of the work's drain rules; absent if it has nothing to
                      drain.
                    format: int64
                    nullable: true
                    type: integer
                  update:
                    description: >-
                      An update of this work. While it lasts, the works that depend on this one stay
                      drained.
                    nullable: true
                    properties:
                      id:
                        description: Tells it from every other update.
                        type: string
                      phase:
                        description: >-
                          Draining holds the update back. Settling keeps the dependents drained until it
                          is Ready.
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
                  description: The objects of one kind in one namespace.
                  properties:
                    group:
                      description: The API group; absent for the core group.
                      type: string
                    kind:
                      description: The kind.
                      type: string
                    namespace:
                      description: The namespace; absent if the kind is cluster-scoped.
                      type: string
                    objects:
                      description: The objects.
                      items:
                        properties:
                          digest:
                            description: The digest of the manifest that was last applied. A Secret's is keyed.
                            nullable: true
                            type: string
                          mutated:
                            description: >-
                              A digest of each field that admission changed in that write, where it would
                              pass for drift.
                            items:
                              type: string
                            type: array
                          name:
                            description: The object's name.
                            type: string
                          outcome:
                            description: How a Job or a hook ended.
                            enum:
                            - Succeeded
                            - Failed
                            - null
                            nullable: true
                            type: string
                          paused:
                            description: The object carries a pause of its own.
                            type: boolean
                          prune:
                            description: What its manifest said of pruning.
                            enum:
                            - Always
                            - Never
                            - ReadOnly
                            - null
                            nullable: true
                            type: string
                          stamp:
                            description: A digest of the object's managedFields when it last matched that manifest.
                            nullable: true
                            type: string
                          uid:
                            description: Its UID; absent until the agent has seen it.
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
                description: Which Helm hooks are due.
                properties:
                  adopted:
                    description: The tool whose hold the objects have been searched for.
                    enum:
                    - helm
                    - ocm
                    - null
                    nullable: true
                    type: string
                  digest:
                    description: The digest of the latest of them.
                    type: string
                  hooks:
                    description: The digest of its hooks.
                    type: string
                  installed:
                    description: Whether any has been applied in full, so that the next is an upgrade.
                    type: boolean
                  name:
                    description: The namespace and name of the Helm release that the latest of them is of.
                    type: string
                  number:
                    description: Counts the bundles that the agent has begun to apply.
                    format: int64
                    type: integer
                  stage:
                    description: How far that one has come.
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
