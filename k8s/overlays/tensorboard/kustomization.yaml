apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: playfleet
resources: [tensorboard.yaml]
images:
  - {name: playfleet, newName: registry.example.com/playfleet}
