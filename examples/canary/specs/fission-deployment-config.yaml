apiVersion: fission.io/v1
kind: DeploymentConfig
name: canary-example
uid: 16fcb507-8487-4bcf-94da-0a741d05dbe2
