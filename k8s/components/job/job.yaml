apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: playfleet
spec:
  # Each retry runs this same line on a new cluster, and --auto-resume goes on with the run.
  entrypoint: playfleet train /config/config.yaml --run-id=run --results-dir=/results --auto-resume
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "100"  # time to save after `ray job stop`; Ray's own is 3
  submissionMode: K8sJobMode
  # KubeRay ends a job for good, with its retries unused, once the head has been away for 300 s.
  # A failed submitter does get a retry. So its probe makes all three of its pods fail before then.
  submitterConfig: {backoffLimit: 2}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      affinity:  # on the head's node, it would die with the head and not be probed
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {ray.io/node-type: head}}
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: playfleet:cpu
          livenessProbe:
            exec:
              command: [sh, -c, 'wget -q -t 1 -T 4 -O - "$RAY_DASHBOARD_ADDRESS/api/gcs_healthz" | grep -q success']
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 4
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
