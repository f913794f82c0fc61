apiVersion: fission.io/v1
kind: DeploymentConfig
name: uploads-example
uid: 193d5286-c039-4df5-9dd2-2ef15de72d6c
