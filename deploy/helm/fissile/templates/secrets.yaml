{{- if .Values.secrets.create }}
{{- range $name, $key := dict "fission-internal-auth" "secret" "fissile-feed" "token" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "fissile.metadata" (list $ "control" $name) | nindent 2 }}
  annotations:
    # Function pods outlive the release, and obey only the secret that they were made with.
    helm.sh/resource-policy: keep
data:
  {{ $key }}: {{ include "fissile.keptSecret" (list $ $name $key) }}
{{- end }}
{{- end }}
{{- if and .Values.router.auth.enabled (not .Values.router.auth.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "fissile.metadata" (list . "router" "router") | nindent 2 }}
data:
  username: {{ b64enc "admin" }}
  password: {{ include "fissile.keptSecret" (list . "router" "password") }}
  jwtSigningKey: {{ include "fissile.keptSecret" (list . "router" "jwtSigningKey") }}
{{- end }}
{{- with (.Values.database).url }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "fissile.metadata" (list $ "control" "fissile-database") | nindent 2 }}
data:
  {{ $.Values.database.key | default "url" | quote }}: {{ b64enc . }}
{{- end }}
