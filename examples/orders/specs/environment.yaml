apiVersion: fission.io/v1
kind: Environment
metadata: {name: orders-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/python-env}
