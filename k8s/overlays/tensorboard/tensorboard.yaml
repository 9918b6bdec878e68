# It has no password, so it listens on loopback alone:
#   kubectl -n playfleet port-forward deployment/tensorboard 6006
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorboard
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tensorboard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tensorboard}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensorboard
          image: playfleet:cpu
          command: [tensorboard, --logdir=/results, --host=127.0.0.1, --port=6006]
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: results, mountPath: /results, readOnly: true}
      volumes:
        - {name: results, persistentVolumeClaim: {claimName: playfleet-results}}
