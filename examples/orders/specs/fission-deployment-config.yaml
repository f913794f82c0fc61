apiVersion: fission.io/v1
kind: DeploymentConfig
name: orders-example
uid: c7ec8ed2-39a3-49ae-ae2b-a6dd12b7d599
