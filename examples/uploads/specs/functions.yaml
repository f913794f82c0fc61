kind: ArchiveUploadSpec
name: uploads
include: ["src/*.py"]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: uploads}
spec:
  environment: {name: uploads-example}
  deployment: {type: url, url: "archive://uploads"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: upload}
spec:
  environment: {name: uploads-example}
  package:
    packageref: {name: uploads}
    functionName: upload.main
  state: {keyspace: uploads}
---
# It needs no route, and it shares the keyspace.
apiVersion: fission.io/v1
kind: Function
metadata: {name: thumbnail}
spec:
  environment: {name: uploads-example}
  package:
    packageref: {name: uploads}
    functionName: thumbnail.main
  state: {keyspace: uploads}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: upload}
spec:
  relativeurl: "/uploads/{name}"
  methods: [GET, POST]
  functionref: {type: name, name: upload}
