apiVersion: fission.io/v1
kind: DeploymentConfig
name: binary-example
uid: 7f690de0-4867-414b-96a0-4a4564752cb0
