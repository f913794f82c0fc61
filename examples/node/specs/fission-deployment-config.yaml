apiVersion: fission.io/v1
kind: DeploymentConfig
name: node-example
uid: 26937fce-672a-44f1-a561-b5c3184f8da3
