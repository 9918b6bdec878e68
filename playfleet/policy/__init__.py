"""Networks, action distributions and their ONNX graph. `acting` and `graph` need no torch."""
