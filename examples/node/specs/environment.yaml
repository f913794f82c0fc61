apiVersion: fission.io/v1
kind: Environment
metadata:
  name: node-example
spec:
  version: 3
  poolsize: 1
  runtime:
    image: ghcr.io/fission/node-env
  builder:
    image: ghcr.io/fission/node-builder
    command: build
