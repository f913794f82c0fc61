{{- $router := .Values.router }}
{{- $feedTls := .Values.control.feedTlsSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fissile.metadata" (list . "router" "router") | nindent 2 }}
spec:
  {{- if not (or $router.autoscaling.enabled (kindIs "invalid" $router.replicas)) }}
  replicas: {{ $router.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "fissile.selector" (list . "router") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "fissile.labels" (list . "router") | nindent 8 }}
        svc: router
        application: fission-router
      annotations:
        {{- include "fissile.podAnnotations" $router | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $router.shutdownDelaySeconds $router.shutdownTimeoutSeconds 5 }}
      {{- include "fissile.pod" (list . "router") | nindent 6 }}
      containers:
        - name: router
          command: [fissile-router]
          args:
            - "--listen=[::]:8888"
            - "--internal-listen=[::]:8889"
            - "--call-listen=[::]:8892"
            - "--metrics-listen=[::]:8080"
            - --feed=https://executor.{{ .Release.Namespace }}.svc:80
            {{- if $feedTls }}
            - --feed-ca=/etc/fissile/feed/ca.crt
            {{- end }}
            - --shutdown-delay={{ $router.shutdownDelaySeconds }}s
            - --shutdown-timeout={{ $router.shutdownTimeoutSeconds }}s
            {{- with $router.workers }}
            - --workers={{ . }}
            {{- end }}
            {{- with $router.trustedProxies }}
            - {{ printf "--trusted-proxies=%s" (join "," .) | quote }}
            {{- end }}
            {{- if $router.accessLog }}
            - --access-log
            {{- end }}
            {{- with $router.otlpEndpoint }}
            - {{ printf "--otlp-endpoint=%s" . | quote }}
            {{- end }}
            {{- if $router.tlsSecrets }}
            - "--tls-listen=[::]:8443"
            {{- end }}
            {{- range $index, $_ := $router.tlsSecrets }}
            - --tls-cert=/etc/fissile/tls/{{ $index }}/tls.crt
            - --tls-key=/etc/fissile/tls/{{ $index }}/tls.key
            {{- end }}
            {{- if $router.auth.enabled }}
            - --auth
            - {{ printf "--auth-path=%s" $router.auth.path | quote }}
            - {{ printf "--jwt-expiry=%s" $router.auth.jwtExpiry | quote }}
            - {{ printf "--jwt-issuer=%s" $router.auth.jwtIssuer | quote }}
            {{- end }}
            {{- range $router.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8888}
            - {name: internal, containerPort: 8889}
            - {name: calls, containerPort: 8892}
            - {name: metrics, containerPort: 8080}
            {{- if $router.tlsSecrets }}
            - {name: https, containerPort: 8443}
            {{- end }}
          {{- include "fissile.container" (list . "router") | nindent 10 }}
            {{- if $router.auth.enabled }}
            {{- range $name, $key := dict "AUTH_USERNAME" "username" "AUTH_PASSWORD" "password" "JWT_SIGNING_KEY" "jwtSigningKey" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ $router.auth.existingSecret | default "router" | quote }}, key: {{ $key }}}
            {{- end }}
            {{- end }}
      {{- if or $feedTls $router.tlsSecrets }}
          volumeMounts:
            {{- if $feedTls }}
            - {name: feed-ca, mountPath: /etc/fissile/feed, readOnly: true}
            {{- end }}
            {{- range $index, $_ := $router.tlsSecrets }}
            - {name: tls-{{ $index }}, mountPath: /etc/fissile/tls/{{ $index }}, readOnly: true}
            {{- end }}
      volumes:
        {{- with $feedTls }}
        - name: feed-ca
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- range $index, $name := $router.tlsSecrets }}
        - name: tls-{{ $index }}
          secret: {secretName: {{ quote $name }}}
        {{- end }}
      {{- end }}
{{- if $router.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "fissile.metadata" (list . "router" "router") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: router}
  minReplicas: {{ $router.autoscaling.minReplicas }}
  maxReplicas: {{ $router.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $router.autoscaling.targetCpuPercent }}}
{{- end }}
