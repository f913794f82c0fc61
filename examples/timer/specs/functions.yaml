apiVersion: fission.io/v1
kind: Environment
metadata: {name: timer-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/binary-env}
---
kind: ArchiveUploadSpec
name: heartbeat
include: [heartbeat.sh]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: heartbeat}
spec:
  environment: {name: timer-example}
  deployment: {type: url, url: "archive://heartbeat"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: heartbeat}
spec:
  environment: {name: timer-example}
  package:
    packageref: {name: heartbeat}
