# The one description of the pods. Components patch it, and the job component makes it a RayJob's.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: playfleet
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
    securityContext: &confined
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # the head is left to the runs' coordinators
    template:
      metadata:
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        restartPolicy: Never  # as autoscaler v2 requires
        terminationGracePeriodSeconds: 120
        tolerations:  # left alone, a pod stays on a dead node for 300 s
          - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
          - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        securityContext: &unprivileged
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: playfleet:cpu
            env:  # Ray gives up on a silent node after about 8 s, not 62
              - {name: RAY_health_check_period_ms, value: "1000"}
              - {name: RAY_health_check_timeout_ms, value: "2000"}
              - {name: RAY_health_check_failure_threshold, value: "3"}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            securityContext: *confined
            volumeMounts:
              - {name: shared-memory, mountPath: /dev/shm}
        volumes:  # Ray's object store takes 30% of a pod's memory
          - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 3Gi}}
  workerGroupSpecs:
    # A RayJob waits for all its replicas. With none, training starts on the first that comes up.
    - groupName: engines
      replicas: 0
      minReplicas: 0
      maxReplicas: 20
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 30  # a worker has nothing to save
          automountServiceAccountToken: false
          securityContext: *unprivileged
          containers:
            - name: worker
              image: playfleet:cpu
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext: *confined
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 3Gi}}
