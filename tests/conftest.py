import playfleet  # noqa: F401  (first, so that onnxruntime's telemetry is off in every test)
