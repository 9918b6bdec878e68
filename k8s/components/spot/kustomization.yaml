# Engines on spot nodes, by the label that EKS, Karpenter, GKE or AKS gives them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
                - matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
                - matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
                - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/tolerations
        value:
          - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
          - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
