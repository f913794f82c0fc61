apiVersion: v2
name: fissile
description: A function platform that speaks Fission's interfaces
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
