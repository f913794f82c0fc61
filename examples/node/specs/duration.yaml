kind: ArchiveUploadSpec
name: duration-source
include: ["src/*"]
exclude: [node_modules]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: duration
spec:
  environment: {name: node-example}
  source: {type: url, url: "archive://duration-source"}
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: duration
spec:
  environment: {name: node-example}
  package:
    packageref: {name: duration}
    functionName: duration
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: duration
spec:
  relativeurl: "/node/duration/{ms}"
  methods: [GET]
  functionref: {type: name, name: duration}
