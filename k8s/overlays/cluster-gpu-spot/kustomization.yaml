# A head that stays, with a GPU learner and engines on spot nodes while a run needs them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: playfleet
resources: [../../base]
components: [../../components/gpu, ../../components/spot, ../../components/volume]
images:
  - {name: playfleet, newName: registry.example.com/playfleet}
