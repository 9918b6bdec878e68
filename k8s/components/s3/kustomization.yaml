# The head's keys to a bucket, from a Secret that you make (see docs/kubernetes.md).
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/envFrom
        value: [{secretRef: {name: playfleet-s3}}]
