apiVersion: fission.io/v1
kind: Environment
metadata:
  name: binary-example
spec:
  version: 3
  poolsize: 1
  runtime:
    image: ghcr.io/fission/binary-env
  builder:
    image: ghcr.io/fission/binary-builder
    command: build
