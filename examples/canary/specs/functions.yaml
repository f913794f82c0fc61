apiVersion: fission.io/v1
kind: Environment
metadata: {name: canary-example}
spec:
  version: 3
  poolsize: 1
  runtime: {image: fission/binary-env}
---
kind: ArchiveUploadSpec
name: shop-v1
include: [shop_v1.sh]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: shop-v1}
spec:
  environment: {name: canary-example}
  deployment: {type: url, url: "archive://shop-v1"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: shop-v1}
spec:
  environment: {name: canary-example}
  package:
    packageref: {name: shop-v1}
---
kind: ArchiveUploadSpec
name: shop-v2
include: [shop_v2.sh]
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: shop-v2}
spec:
  environment: {name: canary-example}
  deployment: {type: url, url: "archive://shop-v2"}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: shop-v2}
spec:
  environment: {name: canary-example}
  package:
    packageref: {name: shop-v2}
