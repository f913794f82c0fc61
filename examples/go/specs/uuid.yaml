kind: ArchiveUploadSpec
name: uuid-source
include: ["src/*"]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: uuid
spec:
  environment: {name: go-example}
  source: {type: url, url: "archive://uuid-source"}
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: uuid
spec:
  environment: {name: go-example}
  package:
    packageref: {name: uuid}
    functionName: Handler
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: uuid
spec:
  relativeurl: "/go/uuid"
  methods: [GET]
  functionref: {type: name, name: uuid}
