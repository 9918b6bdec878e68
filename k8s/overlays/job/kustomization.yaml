# One run on CPUs, with its results on a volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: playfleet
resources: [../../base]
components: [../../components/volume, ../../components/job]
images:
  - {name: playfleet, newName: registry.example.com/playfleet}
