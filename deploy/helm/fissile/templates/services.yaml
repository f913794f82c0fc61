{{- /* The names, ports and `application` labels are Fission's. Its CLI needs numeric target ports. */ -}}
{{- $service := .Values.router.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "router" "router") | nindent 2 }}
    svc: router
    application: fission-router
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    - name: http
      port: 80
      targetPort: 8888
      {{- if eq $service.type "NodePort" }}
      nodePort: {{ $service.nodePort }}
      {{- end }}
    {{- if .Values.router.tlsSecrets }}
    - {name: https, port: 443, targetPort: 8443}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "router" "router-internal") | nindent 2 }}
    svc: router-internal
spec:
  selector:
    {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: internal, port: 8889, targetPort: 8889}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "router" "router-calls") | nindent 2 }}
spec:
  selector:
    {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    # By name, so that during an upgrade a router without this port gets no calls.
    - {name: calls, port: 8892, targetPort: calls}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "control" "executor") | nindent 2 }}
    svc: executor
spec:
  selector:
    {{- include "fissile.selector" (list . "control") | nindent 4 }}
  ports:
    - {name: feed, port: 80, targetPort: 8891, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "control" "storagesvc") | nindent 2 }}
    svc: storagesvc
    application: fission-storage
spec:
  selector:
    {{- include "fissile.selector" (list . "control") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8000}
