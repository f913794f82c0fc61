apiVersion: fission.io/v1
kind: Environment
metadata: {name: queue-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/python-env}
---
kind: ArchiveUploadSpec
name: ship
include: [ship.py]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: ship}
spec:
  environment: {name: queue-example}
  deployment: {type: url, url: "archive://ship"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: ship}
spec:
  environment: {name: queue-example}
  package:
    packageref: {name: ship}
