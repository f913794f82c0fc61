apiVersion: fission.io/v1
kind: KubernetesWatchTrigger
metadata: {name: shop-services}
spec:
  type: service
  labelselector: {app: shop}
  functionref: {type: name, name: announce}
