{{- define "fissile.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* These two take the root and a component's name. */}}
{{- define "fissile.selector" -}}
app.kubernetes.io/name: fissile
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "fissile.labels" -}}
{{ include "fissile.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root, a component's name and the object's name. */}}
{{- define "fissile.metadata" -}}
name: {{ index . 2 }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "fissile.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if two daemons can use the archives at once. */}}
{{- define "fissile.sharedStorage" -}}
{{- with .Values.storage }}
{{- if or (eq .type "s3") (and (eq .type "volume") (eq .volume.accessMode "ReadWriteMany")) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The variable with the database's URL, or nothing if there is no database. */}}
{{- define "fissile.databaseVariable" -}}
{{- with .Values.database }}
{{- if and .url .existingSecret }}
{{- fail "set database.url or database.existingSecret, and not both" }}
{{- else if or .url .existingSecret -}}
- name: FISSILE_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ .existingSecret | default "fissile-database" | quote }}, key: {{ .key | default "url" | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{/* What a Secret's key holds already, else a random value. Takes the root, the name and the key. */}}
{{- define "fissile.keptSecret" -}}
{{- $found := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) }}
{{- dig "data" (index . 2) (randAlphaNum 48 | b64enc) $found }}
{{- end }}

{{- define "fissile.podAnnotations" -}}
prometheus.io/scrape: "true"
prometheus.io/port: "8080"
{{- with .podAnnotations }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What the two pods' specs share. Takes the root and a component's name. */}}
{{- define "fissile.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "fissile.selector" . | nindent 8 }}
{{- $settings := pick (index $values (index . 1)) "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- range $key, $value := set $settings "imagePullSecrets" $values.imagePullSecrets }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Takes the root and a component's name. */}}
{{- define "fissile.program" -}}
{{- $root := first . }}
{{- $own := index $root.Values (index . 1) -}}
image: {{ include "fissile.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml $own.resources | nindent 2 }}
{{- end }}

{{/* What the two servers' containers share, ending in their variables. It takes the same. */}}
{{- define "fissile.container" -}}
{{- $root := first . }}
{{- $own := index $root.Values (index . 1) -}}
{{ include "fissile.program" . }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
env:
  - name: RUST_LOG
    value: {{ $root.Values.logLevel | quote }}
  - name: FISSILE_FEED_TOKEN
    valueFrom:
      secretKeyRef: {name: fissile-feed, key: token}
  - name: FISSION_INTERNAL_AUTH_SECRET
    valueFrom:
      secretKeyRef: {name: fission-internal-auth, key: secret}
  - name: FISSION_INTERNAL_AUTH_SECRET_OLD
    valueFrom:
      secretKeyRef: {name: fission-internal-auth, key: oldSecret, optional: true}
  {{- with $own.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The namespaces of tenancy.mode=static, with commas between them. */}}
{{- define "fissile.listedNamespaces" -}}
{{- $all := prepend (.Values.additionalFissionNamespaces | default list) .Values.defaultNamespace | compact | uniq }}
{{- required "tenancy.mode=static needs defaultNamespace or additionalFissionNamespaces" (join "," $all) }}
{{- end }}
