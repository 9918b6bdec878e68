# Applied once, and apart from the overlays, so that deleting a job takes none of it along.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: playfleet
resources: [namespace.yaml, network-policy.yaml]
