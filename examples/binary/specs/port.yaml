kind: ArchiveUploadSpec
name: port-source
include: ["src/*"]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: port
spec:
  environment: {name: binary-example}
  source: {type: url, url: "archive://port-source"}
  buildcmd: ./build.sh
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: port
spec:
  environment: {name: binary-example}
  package:
    packageref: {name: port}
    functionName: port.sh
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: port
spec:
  relativeurl: "/binary/port/{service:[a-z]+}"
  methods: [GET]
  functionref: {type: name, name: port}
