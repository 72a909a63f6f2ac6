"""What runs the two networks: ONNX Runtime on the CPU, or torch on a GPU."""
