apiVersion: fission.io/v1
kind: DeploymentConfig
name: python-example
uid: 0864887d-f501-4201-80d9-8b90dbacd573
