{{- $mode := (.Values.tenancy).mode | default "cluster" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fissile.metadata" (list . "control" "fissile-control") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fissile-control
  labels:
    {{- include "fissile.labels" (list . "control") | nindent 4 }}
rules:
  # Archives are tied to the UID of this CRD, so that they outlast its deletion.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [packages.fission.io]
    verbs: [get]
  - apiGroups: [fission.io]
    resources: [fissiontenants]
    verbs: [get, list, watch]
  - apiGroups: [fission.io]
    resources: [fissiontenants/status]
    verbs: [update]
  {{- if eq $mode "dynamic" }}
  # A namespace that is labelled fission.io/enabled=true gets a tenant.
  - apiGroups: [fission.io]
    resources: [fissiontenants]
    verbs: [create]
  {{- end }}
  {{- if ne $mode "static" }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- include "fissile.objectRules" . | trim | nindent 2 }}
  {{- include "fissile.podRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fissile-control
  labels:
    {{- include "fissile.labels" (list . "control") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fissile-control}
subjects:
  - {kind: ServiceAccount, name: fissile-control, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fissile.metadata" (list . "control" "fissile-control") | nindent 2 }}
rules:
  # RBAC can't limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fissile-control]
    verbs: [get, update]
  # Records of the NATS consumers to delete with their triggers, and the secrets of the platform's brokers.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fissile.metadata" (list . "control" "fissile-control") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fissile-control}
subjects:
  - {kind: ServiceAccount, name: fissile-control, namespace: {{ .Release.Namespace }}}
{{- if eq $mode "static" }}
{{- $served := include "fissile.listedNamespaces" . | splitList "," }}
{{- range concat $served (list .Values.functionNamespace .Values.builderNamespace) | compact | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fissile-control-tenant
  namespace: {{ quote . }}
  labels:
    {{- include "fissile.labels" (list $ "control") | nindent 4 }}
rules:
  {{- if has . $served }}
  {{- include "fissile.objectRules" $ | trim | nindent 2 }}
  {{- end }}
  {{- include "fissile.podRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fissile-control-tenant
  namespace: {{ quote . }}
  labels:
    {{- include "fissile.labels" (list $ "control") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fissile-control-tenant}
subjects:
  - {kind: ServiceAccount, name: fissile-control, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
