{{- if .Values.podDisruptionBudget.enabled }}
{{- range list "control" "router" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fissile.metadata" (list $ . .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fissile.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
