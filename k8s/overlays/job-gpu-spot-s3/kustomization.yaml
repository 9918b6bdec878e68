# One run with a GPU learner and engines on spot nodes, with its results in a bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: playfleet
resources: [../../base]
components:
  - ../../components/gpu
  - ../../components/spot
  - ../../components/s3
  - ../../components/job
images:
  - {name: playfleet, newName: registry.example.com/playfleet}
patches:
  - target: {kind: RayJob}
    patch: |-
      - op: replace
        path: /spec/entrypoint
        value: >-
          playfleet train /config/config.yaml --run-id=run --results-dir=s3://my-bucket/results
          --auto-resume --torch-device=cuda
      # An eviction's SIGTERM goes to Ray and not to the run, so it is asked to save first.
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/lifecycle
        value:
          preStop:
            exec:
              command: [playfleet, stop, run, --results-dir=s3://my-bucket/results, --timeout=100]
