apiVersion: fission.io/v1
kind: DeploymentConfig
name: timer-example
uid: de1cb4e8-b66e-4125-abed-b6d88d98d5b7
