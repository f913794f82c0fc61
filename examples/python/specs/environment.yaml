apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python-example
spec:
  version: 3
  poolsize: 1
  runtime:
    image: ghcr.io/fission/python-env
  builder:
    image: ghcr.io/fission/python-builder
    command: build
