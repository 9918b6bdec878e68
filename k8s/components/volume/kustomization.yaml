# Results in /results, on the claim of setup/volume.yaml. Only the head writes them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: add
        path: /spec/headGroupSpec/template/spec/volumes/-
        value: {name: results, persistentVolumeClaim: {claimName: playfleet-results}}
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/volumeMounts/-
        value: {name: results, mountPath: /results}
      # An eviction's SIGTERM goes to Ray and not to the runs, so they are asked to save first.
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/lifecycle
        value:
          preStop:
            exec:
              command: [sh, -c, 'for run in /results/*/; do playfleet stop "$run" --timeout=100 & done; wait']
