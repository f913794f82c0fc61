apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: greet}
spec:
  relativeurl: /greet
  methods: [POST]
  functionref: {type: name, name: greet}
---
apiVersion: fission.io/v1
kind: Recorder
metadata: {name: greetings}
spec:
  triggers: [greet]
