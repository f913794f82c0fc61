apiVersion: fission.io/v1
kind: DeploymentConfig
name: queue-example
uid: f05a8ef3-da32-4ab9-a07f-8667452c0a69
