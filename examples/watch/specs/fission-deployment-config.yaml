apiVersion: fission.io/v1
kind: DeploymentConfig
name: watch-example
uid: 8b61ed05-ec8c-4668-b72e-05a2187bd231
