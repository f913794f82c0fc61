{{- if .Values.networkPolicy.enabled }}
{{- /* Each component's open ports, its private ones, and the component that may use those. */}}
{{- range list (list "router" (list 8888 8443 8080) (list 8889) "control") (list "control" (list 8080) (list 8891 8000) "router") }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fissile.metadata" (list $ (first .) (first .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fissile.selector" (list $ (first .)) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range index . 1 }}
        - port: {{ . }}
        {{- end }}
    - ports:
        {{- range index . 2 }}
        - port: {{ . }}
        {{- end }}
      from:
        - podSelector:
            matchLabels:
              {{- include "fissile.selector" (list $ (last .)) | nindent 14 }}
        {{- with $.Values.networkPolicy.trustedPeers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- if eq (first .) "router" }}
    # Function pods, of any namespace, call one another here. Builder pods have no such label.
    - ports:
        - port: 8892
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/managed-by: fissile}
            matchExpressions:
              - {key: fissile/group, operator: Exists}
    {{- end }}
{{- end }}
{{- end }}
