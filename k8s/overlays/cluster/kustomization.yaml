# A head that stays, for `playfleet train --address http://...`. Workers come and go with the runs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: playfleet
resources: [../../base]
components: [../../components/volume]
images:
  - {name: playfleet, newName: registry.example.com/playfleet}
