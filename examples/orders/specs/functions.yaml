kind: ArchiveUploadSpec
name: orders
include: ["src/*.py"]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: orders}
spec:
  environment: {name: orders-example}
  deployment: {type: url, url: "archive://orders"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: reserve-stock}
spec:
  environment: {name: orders-example}
  package:
    packageref: {name: orders}
    functionName: stock.reserve
  state: {keyspace: stock}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: release-stock}
spec:
  environment: {name: orders-example}
  package:
    packageref: {name: orders}
    functionName: stock.release
  state: {keyspace: stock}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: ship-order}
spec:
  environment: {name: orders-example}
  package:
    packageref: {name: orders}
    functionName: stock.ship
  state: {keyspace: stock}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: charge-card}
spec:
  environment: {name: orders-example}
  package:
    packageref: {name: orders}
    functionName: payment.charge
  state: {keyspace: charges}
