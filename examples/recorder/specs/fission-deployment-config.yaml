apiVersion: fission.io/v1
kind: DeploymentConfig
name: recorder-example
uid: 37d01315-a40f-41ee-b7f2-13b9d2d9f116
