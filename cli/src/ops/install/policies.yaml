# Without its finalizer, deleting an Addon removes nothing from any cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-addon-deletion}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [DELETE], resources: [addons]}
  matchConditions:
    - name: unasked
      expression: >-
        oldObject.metadata.?annotations[?'pennant.dev/allow-delete'].orValue('') != 'true' &&
        !has(oldObject.metadata.deletionTimestamp) &&
        'pennant.dev/cleanup' in oldObject.metadata.?finalizers.orValue([])
  variables:
    # A hub of version 0.1.0 does not count works.
    - name: clusters
      expression: >-
        int(oldObject.status.?works.orValue(
        oldObject.status.?desired.orValue(0) + oldObject.status.?removing.orValue(0)))
    - name: given
      expression: string(oldObject.spec.?removalLimit.orValue(dyn('10%')))
    - name: number
      expression: int(variables.given.replace('%', ''))
    - name: limit
      expression: >-
        !variables.given.endsWith('%') || variables.number == 0 ? variables.number :
        [1, variables.clusters * variables.number / 100].max()
  validations:
    - expression: variables.clusters <= variables.limit
      reason: Forbidden
      messageExpression: >-
        'deleting it would remove ' + string(oldObject.metadata.name) + ' from ' + string(variables.clusters) +
        ' of your clusters, and its removalLimit allows ' + string(variables.limit) + '; to go ahead, run `pennant remove ' +
        string(oldObject.metadata.name) + ' --all-clusters`, or first annotate it with pennant.dev/allow-delete=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-addon-deletion}
spec: {policyName: pennant-addon-deletion, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-cluster-deletion}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [DELETE], resources: [managedclusters]}
  matchConditions:
    - name: unasked
      expression: >-
        oldObject.metadata.?annotations[?'pennant.dev/allow-delete'].orValue('') != 'true' &&
        !has(oldObject.metadata.deletionTimestamp)
  validations:
    - expression: >-
        !oldObject.status.?conditions.orValue([]).exists(it, it.type == 'Connected' && it.status == 'True')
      reason: Forbidden
      messageExpression: >-
        'deleting it would lock out the connected agent of ' + string(oldObject.metadata.name) +
        '; to go ahead, run `pennant cluster remove ' + string(oldObject.metadata.name) +
        '`, or first annotate it with pennant.dev/allow-delete=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-cluster-deletion}
spec: {policyName: pennant-cluster-deletion, validationActions: [Deny]}
---
# RBAC cannot hold `patch` to annotations. The verb `pause`, without `update`, marks whom this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-responder}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [UPDATE], resources: [managedclusters, addons, manifestworks]}
  matchConditions:
    - name: responder
      expression: >-
        authorizer.requestResource.check('pause').allowed() &&
        !authorizer.requestResource.check('update').allowed()
  variables:
    - name: new
      expression: object.metadata.?annotations.orValue({})
    - name: old
      expression: oldObject.metadata.?annotations.orValue({})
    - name: pause
      expression: >-
        ['pennant.dev/paused', 'pennant.dev/paused-until', 'pennant.dev/paused-by',
        'pennant.dev/paused-at', 'pennant.dev/pause-reason']
  validations:
    - expression: >-
        object.metadata.generation == oldObject.metadata.generation &&
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        variables.new.all(key, key in variables.pause || (key in variables.old && variables.old[key] == variables.new[key])) &&
        variables.old.all(key, key in variables.pause || key in variables.new)
      reason: Forbidden
      message: the role pennant-responder can pause and resume, and change nothing else
    # Under the pause of a restore or of createPaused, a work gets the latest revision out of turn.
    - expression: >-
        !variables.new[?'pennant.dev/paused-by'].orValue('').trim().startsWith('pennant ') ||
        !('pennant.dev/paused' in variables.new) || variables.new == variables.old
      reason: Forbidden
      message: the role pennant-responder cannot pause in the name of a Pennant command
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-responder}
spec: {policyName: pennant-responder, validationActions: [Deny]}
---
# The hub takes a session's user and level on trust, so the API server must vouch for both.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-debug-session}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [debugsessions]}
  matchConditions:
    - name: spec
      expression: oldObject == null || object.spec != oldObject.spec || has(object.metadata.finalizers)
  validations:
    - expression: object.spec.user == request.userInfo.username
      reason: Invalid
      messageExpression: "'spec.user must be your own name, ' + request.userInfo.username"
    - expression: authorizer.requestResource.check(string(object.spec.access)).allowed()
      reason: Forbidden
      messageExpression: >-
        'you lack the verb ' + string(object.spec.access) + ' on debugsessions in the namespace ' + request.namespace
    - expression: >-
        oldObject == null || (
        object.spec.work == oldObject.spec.work && object.spec.user == oldObject.spec.user &&
        object.spec.access == oldObject.spec.access && object.spec.seconds == oldObject.spec.seconds &&
        object.spec.?reason == oldObject.spec.?reason && object.spec.ticketSha256 == oldObject.spec.ticketSha256)
      reason: Invalid
      message: only spec.renewTime can change
    - expression: "!has(object.metadata.finalizers)"
      reason: Invalid
      message: a session takes no finalizer
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-debug-session}
spec: {policyName: pennant-debug-session, validationActions: [Deny]}
---
# The hub records the name in an approval, so the API server must vouch for it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-approval}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [addons]}
  variables:
    - name: value
      expression: object.metadata.?annotations[?'pennant.dev/approve-stage'].orValue('')
  validations:
    - expression: >-
        variables.value == '' ||
        (oldObject != null && variables.value == oldObject.metadata.?annotations[?'pennant.dev/approve-stage'].orValue('')) ||
        variables.value.split('/', 3)[?2] == optional.of(request.userInfo.username)
      reason: Forbidden
      messageExpression: "'pennant.dev/approve-stage must be REVISION/STAGE/' + request.userInfo.username"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-approval}
spec: {policyName: pennant-approval, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-team}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [addons]}
  matchConditions:
    - name: not-for-all-teams
      expression: "!authorizer.group('pennant.dev').resource('teams').check('use').allowed()"
    # A responder can only pause, and the garbage collector only takes its finalizers off.
    - name: not-a-responder
      expression: >-
        request.operation != 'UPDATE' || !(
        request.userInfo.username in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:generic-garbage-collector'] ||
        (authorizer.requestResource.check('pause').allowed() && !authorizer.requestResource.check('update').allowed()))
  variables:
    - name: new
      expression: "object == null ? '-' : string(object.spec.?team.orValue(''))"
    - name: old
      expression: "oldObject == null ? '-' : string(oldObject.spec.?team.orValue(''))"
  validations:
    - expression: >-
        variables.new in ['', '-'] ||
        authorizer.group('pennant.dev').resource('teams').name(variables.new).check('use').allowed()
      reason: Forbidden
      messageExpression: "'you lack the verb use on the Team ' + variables.new"
    - expression: >-
        variables.old in ['', '-', variables.new] ||
        authorizer.group('pennant.dev').resource('teams').name(variables.old).check('use').allowed()
      reason: Forbidden
      message: the Addon belongs to a Team on which you lack the verb use
    - expression: >-
        !('' in [variables.new, variables.old]) ||
        !authorizer.group('pennant.dev').resource('teams').check('confined').allowed()
      reason: Forbidden
      message: an Addon without spec.team takes the verb use on all Teams
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-team}
spec: {policyName: pennant-team, validationActions: [Deny]}
---
# This applies once any Team exists. An API server takes up to 30 seconds to learn of the kind Team,
# and Fail would refuse every Addon until then. So members are held by pennant-team, which fails.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pennant-teamless}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: pennant.dev/v1, kind: Team}
  matchConstraints:
    resourceRules:
      - {apiGroups: [pennant.dev], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [addons]}
  matchConditions:
    - name: not-for-all-teams
      expression: "!authorizer.group('pennant.dev').resource('teams').check('use').allowed()"
    # A responder can only pause, and the garbage collector only takes its finalizers off.
    - name: not-a-responder
      expression: >-
        request.operation != 'UPDATE' || !(
        request.userInfo.username in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:generic-garbage-collector'] ||
        (authorizer.requestResource.check('pause').allowed() && !authorizer.requestResource.check('update').allowed()))
  validations:
    - expression: (object == null || has(object.spec.team)) && (oldObject == null || has(oldObject.spec.team))
      reason: Forbidden
      message: an Addon without spec.team takes the verb use on all Teams
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pennant-teamless}
spec:
  policyName: pennant-teamless
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
