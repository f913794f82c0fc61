apiVersion: fission.io/v1
kind: TimeTrigger
metadata: {name: pulse}
spec:
  cron: "@every 2s"
  functionref: {type: name, name: heartbeat}
