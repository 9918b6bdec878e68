apiVersion: v1
kind: Namespace
metadata:
  name: playfleet
  labels:
    pod-security.kubernetes.io/enforce: restricted
