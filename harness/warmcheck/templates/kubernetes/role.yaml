# All that `warmcheck run --kubernetes` needs. Apply it to the namespace that gets the Pods:
#
#   kubectl apply --namespace NAMESPACE --filename role.yaml
#
# For a person, add them to the RoleBinding's subjects. A CI job can use the ServiceAccount.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: warmcheck
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: warmcheck
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # Events say why a Pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # A Pod gets its tokens and keys from a Secret of its own. warmcheck reads no Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: warmcheck
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: warmcheck
subjects:
  - kind: ServiceAccount
    name: warmcheck
