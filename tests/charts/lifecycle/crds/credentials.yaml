apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: credentials.lifecycle.example.com}
spec:
  group: lifecycle.example.com
  scope: Namespaced
  names: {kind: Credential, plural: credentials}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object}
