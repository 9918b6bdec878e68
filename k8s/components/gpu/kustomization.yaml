# A pod for the learner, which the autoscaler starts when a run asks for it.
# These are JSON patches: a merge patch would replace all of workerGroupSpecs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: add
        path: /spec/workerGroupSpecs/-
        value:
          groupName: learner
          replicas: 0
          minReplicas: 0
          maxReplicas: 1
          rayStartParams: {}
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 120
              automountServiceAccountToken: false
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              securityContext:
                runAsNonRoot: true
                runAsUser: 1000
                seccompProfile: {type: RuntimeDefault}
              containers:
                - name: learner
                  image: playfleet:cuda
                  resources:
                    requests: {cpu: "3", memory: 12Gi}
                    limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: 1}
                  securityContext:
                    allowPrivilegeEscalation: false
                    capabilities: {drop: [ALL]}
                  volumeMounts:
                    - {name: shared-memory, mountPath: /dev/shm}
              volumes:
                - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 4Gi}}
