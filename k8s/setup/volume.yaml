# For results on a volume: kubectl apply -f k8s/setup/volume.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: playfleet-results
  namespace: playfleet
spec:
  # ReadWriteOnce is enough for one head at a time, without TensorBoard.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
