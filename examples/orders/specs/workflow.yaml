apiVersion: fission.io/v1
kind: Workflow
metadata: {name: order}
spec:
  startAt: reserve
  # This includes the wait for an approval.
  timeout: 168h
  defaultRetry: {maxAttempts: 5, backoffBase: 200ms}
  states:
    # OutOfStock and InvalidOrder are not caught, since there is nothing to undo yet.
    reserve:
      type: Task
      function: {name: reserve-stock}
      resultPath: $.reservation
      next: check-total

    check-total:
      type: Choice
      choices:
        - {variable: $.reservation.total, numericGreaterThan: 100, next: await-approval}
      default: charge

    await-approval:
      type: Wait
      signal: approval
      timeout: 48h
      resultPath: $.approval
      catch:
        - {errorType: Fission.Timeout, resultPath: $.problem, next: release}
      next: check-approval

    check-approval:
      type: Choice
      choices:
        - {variable: $.approval.approved, booleanEquals: true, next: charge}
      default: reject

    reject:
      type: Pass
      parameters: {errorType: Rejected, cause.$: $.approval}
      resultPath: $.problem
      next: release

    # After any other error the card may have been charged. So the run fails with its stock still reserved, and
    # `fissile workflow runs retry` goes on from here.
    charge:
      type: Task
      function: {name: charge-card}
      parameters: {card.$: $.card, amount.$: $.reservation.total}
      resultPath: $.charge
      catch:
        - {errorType: CardDeclined, resultPath: $.problem, next: release}
      next: ship

    ship:
      type: Task
      function: {name: ship-order}
      resultPath: $.shipment
      end: true

    # This undoes `reserve`.
    release:
      type: Task
      function: {name: release-stock}
      resultPath: $.release
      next: cancelled

    cancelled:
      type: Fail
      errorType: OrderCancelled
      causePath: $.problem
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: orders}
spec:
  relativeurl: /orders
  methods: [POST]
  functionref: {type: workflow, name: order}
  invocationMode: async
