{{/* The daemon's rights in a namespace that it serves. */}}
{{- define "fissile.objectRules" -}}
{{- $kinds := list "environments" "packages" "functions" "functionversions" "functionaliases" "functionrevisions" "httptriggers" "accesspolicies" "timetriggers" "messagequeuetriggers" "kuberneteswatchtriggers" "canaryconfigs" "recorders" "workflows" "workflowruns" }}
- apiGroups: [fission.io]
  resources:
    {{- toYaml $kinds | nindent 4 }}
  verbs: [get, list, watch]
- apiGroups: [fission.io]
  resources:
    {{- range $kinds }}
    - {{ . }}/status
    {{- end }}
  verbs: [update]
# A build records its archive, and a canary moves the weights of its route or alias.
- apiGroups: [fission.io]
  resources: [packages, httptriggers, functionaliases, functionrevisions]
  verbs: [update]
# The daemon records revisions, and publishes and collects versions, each with a copy of its package.
- apiGroups: [fission.io]
  resources: [packages, functionversions, functionrevisions]
  verbs: [create, delete]
# The daemon makes a function the owner of its aliases. With the admission plugin
# OwnerReferencesPermissionEnforcement, only someone who may delete an object can change its owners.
- apiGroups: [fission.io]
  resources: [functionaliases]
  verbs: [delete]
# The daemon annotates a WorkflowRun that has started, and deletes it when its run expires.
- apiGroups: [fission.io]
  resources: [workflowruns]
  verbs: [update, delete]
# What functions, access policies and message queue triggers refer to.
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch]
# Watch triggers, which also take pods and services.
- apiGroups: [""]
  resources: [replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{/* Its rights in a namespace where pods run. */}}
{{- define "fissile.podRules" -}}
# The token of a container function that calls others. It is never changed, and goes with its function.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
# Functions' workloads.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch, create, patch, delete]
# One policy in each namespace that has function pods. A server-side apply creates it by name.
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  resourceNames: [fissile-functions]
  verbs: [list, watch, create, patch, delete]
# Each build runs in a pod of its own.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, create]
# The output of builds and functions.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
{{- end }}
