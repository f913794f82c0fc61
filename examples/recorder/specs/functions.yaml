apiVersion: fission.io/v1
kind: Environment
metadata: {name: recorder-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/binary-env}
---
kind: ArchiveUploadSpec
name: greet
include: [greet.sh]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: greet}
spec:
  environment: {name: recorder-example}
  deployment: {type: url, url: "archive://greet"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: greet}
spec:
  environment: {name: recorder-example}
  package:
    packageref: {name: greet}
