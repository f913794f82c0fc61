{{- $control := .Values.control }}
{{- $storage := .Values.storage }}
{{- $shared := include "fissile.sharedStorage" . }}
{{- $database := include "fissile.databaseVariable" . }}
{{- if and (gt (int $control.replicas) 1) (not $shared) }}
{{- fail "control.replicas above 1 needs shared archives: set storage.type=s3, or storage.volume.accessMode=ReadWriteMany" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fissile.metadata" (list . "control" "control") | nindent 2 }}
spec:
  replicas: {{ $control.replicas }}
  strategy:
    {{- if $shared }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "fissile.selector" (list . "control") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "fissile.labels" (list . "control") | nindent 8 }}
        svc: executor
        application: fission-storage
      annotations:
        {{- include "fissile.podAnnotations" $control | nindent 8 }}
    spec:
      serviceAccountName: fissile-control
      # Queued calls in flight get 20 s, and transfers of archives 15 s after that.
      terminationGracePeriodSeconds: 45
      {{- include "fissile.pod" (list . "control") | nindent 6 }}
      {{- if and $database (eq $storage.type "volume") (not $shared) }}
      initContainers:
        # Moves the durable work that the volume may still hold from before there was a database.
        - name: import
          command: [fissile-control, --import-to-database]
          {{- include "fissile.program" (list . "control") | nindent 10 }}
          env:
            - {name: FISSILE_HOME, value: /var/lib/fissile}
            {{- $database | nindent 12 }}
            {{- with $control.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/fissile}
            {{- if (.Values.database).caSecret }}
            - {name: database-ca, mountPath: /etc/fissile/database, readOnly: true}
            {{- end }}
      {{- end }}
      containers:
        - name: control
          command: [fissile-control]
          args:
            - --cluster
            - "--feed-listen=[::]:8891"
            - "--storage-listen=[::]:8000"
            - "--metrics-listen=[::]:8080"
            - --router-call-url=http://router-calls.{{ .Release.Namespace }}.svc:8892
            - --lease-seconds={{ $control.leaseSeconds }}
            - --fetcher-image={{ include "fissile.image" . }}
            - --fetcher-pull-policy={{ .Values.image.pullPolicy }}
            - {{ printf "--fetcher-resources=%s" (toJson .Values.functions.fetcherResources) | quote }}
            - --runtime-pull-policy={{ .Values.functions.imagePullPolicy }}
            {{- range $flag, $value := dict "runtime" .Values.runtimePodSpec "builder" .Values.builderPodSpec }}
            {{- if $value.enabled }}
            {{- /* Kubernetes would expand $(NAME) here, from the daemon's own variables. */}}
            - {{ printf "--%s-podspec=%s" $flag (toJson $value.podSpec) | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.networkPolicy.enabled }}
            {{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace) }}
            {{- $platform := dict "matchLabels" (dict "app.kubernetes.io/name" "fissile") }}
            {{- range prepend .Values.networkPolicy.functionPeers (dict "namespaceSelector" $namespace "podSelector" $platform) }}
            - {{ printf "--function-peer=%s" (toJson .) | quote }}
            {{- end }}
            {{- end }}
            {{- if eq $storage.type "s3" }}
            - {{ printf "--archive-store=%s" (required "storage.type=s3 needs storage.s3.url" $storage.s3.url) | quote }}
            {{- end }}
            {{- if and $shared (not $database) }}
            - --no-durable-store
            {{- end }}
            {{- with (.Values.tenancy).mode }}
            - --tenancy={{ . }}
            {{- end }}
            {{- if eq ((.Values.tenancy).mode | default "") "static" }}
            - --namespaces={{ include "fissile.listedNamespaces" . }}
            {{- else if compact (.Values.additionalFissionNamespaces | default list) }}
            {{- fail "additionalFissionNamespaces needs tenancy.mode=static" }}
            {{- end }}
            {{- with .Values.functionNamespace }}
            - --function-namespace={{ . }}
            {{- end }}
            {{- with .Values.builderNamespace }}
            - --builder-namespace={{ . }}
            {{- end }}
            {{- range (.Values.egress).allow }}
            - {{ printf "--egress-allow=%s" . | quote }}
            {{- end }}
            {{- range (.Values.egress).deny }}
            - {{ printf "--egress-deny=%s" . | quote }}
            {{- end }}
            {{- with .Values.ingress.className }}
            - --ingress-class={{ . }}
            {{- end }}
            {{- if $control.feedTlsSecret }}
            - --feed-tls-cert=/etc/fissile/feed/tls.crt
            - --feed-tls-key=/etc/fissile/feed/tls.key
            {{- else }}
            - --feed-tls-name=executor.{{ .Release.Namespace }}.svc
            {{- end }}
            {{- range $control.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: feed, containerPort: 8891}
            - {name: storage, containerPort: 8000}
            - {name: metrics, containerPort: 8080}
          {{- include "fissile.container" (list . "control") | nindent 10 }}
            - {name: FISSILE_HOME, value: /var/lib/fissile}
            - {name: FISSION_ROUTER_INTERNAL_URL, value: "http://router-internal.{{ .Release.Namespace }}.svc:8889"}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- with $database }}
            {{- . | nindent 12 }}
            {{- end }}
          {{- if eq $storage.type "s3" }}
            {{- with $storage.s3.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            {{- with $storage.s3.endpoint }}
            - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
            {{- end }}
          {{- with $storage.s3.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/fissile}
            - {name: scratch, mountPath: /tmp}
            {{- if $control.feedTlsSecret }}
            - {name: feed-tls, mountPath: /etc/fissile/feed, readOnly: true}
            {{- end }}
            {{- if (.Values.database).caSecret }}
            - {name: database-ca, mountPath: /etc/fissile/database, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          {{- if eq $storage.type "volume" }}
          persistentVolumeClaim: {claimName: {{ $storage.volume.existingClaim | default "fissile-archives" | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: scratch
          emptyDir: {}
        {{- with (.Values.database).caSecret }}
        - name: database-ca
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $control.feedTlsSecret }}
        - name: feed-tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
{{- if and (eq $storage.type "volume") (not $storage.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "fissile.metadata" (list . "control" "fissile-archives") | nindent 2 }}
  annotations:
    # The packages that refer to these archives outlive the release too.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $storage.volume.accessMode }}]
  {{- if kindIs "string" $storage.volume.storageClassName }}
  storageClassName: {{ quote $storage.volume.storageClassName }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $storage.volume.size }}}
{{- end }}
