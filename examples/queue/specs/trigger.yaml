# It names no broker, so it uses the platform's: fissile up --broker nats=nats://localhost:4222
# A stream must hold the three subjects.
apiVersion: fission.io/v1
kind: MessageQueueTrigger
metadata: {name: orders}
spec:
  functionref: {type: name, name: ship}
  messageQueueType: nats-jetstream
  mqtkind: keda
  topic: orders
  respTopic: shipped
  errorTopic: rejected
  maxRetries: 2
  contentType: text/plain
