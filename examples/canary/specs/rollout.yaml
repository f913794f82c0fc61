apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: shop}
spec:
  relativeurl: /shop
  methods: [GET]
  functionref:
    type: function-weights
    functionweights: {shop-v1: 100, shop-v2: 0}
---
# Each step waits until shop-v2 has had 20 requests through /shop.
apiVersion: fission.io/v1
kind: CanaryConfig
metadata: {name: to-v2}
spec:
  trigger: shop
  oldfunction: shop-v1
  newfunction: shop-v2
  weightincrement: 25
  duration: 2s
  failurethreshold: 10
