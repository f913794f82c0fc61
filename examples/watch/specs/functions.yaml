apiVersion: fission.io/v1
kind: Environment
metadata: {name: watch-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/binary-env}
---
kind: ArchiveUploadSpec
name: announce
include: [announce.sh]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: announce}
spec:
  environment: {name: watch-example}
  deployment: {type: url, url: "archive://announce"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: announce}
spec:
  environment: {name: watch-example}
  package:
    packageref: {name: announce}
