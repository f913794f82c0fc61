apiVersion: fission.io/v1
kind: DeploymentConfig
name: go-example
uid: de506962-6cac-4890-af2a-2c7739cb8411
