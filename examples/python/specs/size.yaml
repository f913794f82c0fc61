kind: ArchiveUploadSpec
name: size-source
include: ["src/*"]
exclude: [__pycache__]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: size
spec:
  environment: {name: python-example}
  source: {type: url, url: "archive://size-source"}
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: size
spec:
  environment: {name: python-example}
  package:
    packageref: {name: size}
    functionName: size.main
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: size
spec:
  relativeurl: "/python/size"
  methods: [GET]
  functionref: {type: name, name: size}
