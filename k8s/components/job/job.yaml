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
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: playfleet:cpu
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
