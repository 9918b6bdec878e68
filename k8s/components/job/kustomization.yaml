# Turns the RayCluster into a RayJob's. List it after every component that patches the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [job.yaml]
configMapGenerator:
  - name: playfleet-config
    files: [config.yaml]
    options: {disableNameSuffixHash: true}  # Kustomize would not rename it inside a RayJob
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: replace  # room for a CPU learner, which is safer here than on a spot node
        path: /spec/headGroupSpec/rayStartParams/num-cpus
        value: "1"
      - op: add
        path: /spec/headGroupSpec/template/spec/volumes/-
        value: {name: config, configMap: {name: playfleet-config}}
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/volumeMounts/-
        value: {name: config, mountPath: /config}
      - op: add
        path: /metadata/annotations
        value: {config.kubernetes.io/local-config: "true"}  # left out of the output
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
