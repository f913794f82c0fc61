apiVersion: fission.io/v1
kind: Environment
metadata: {name: uploads-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/python-env}
