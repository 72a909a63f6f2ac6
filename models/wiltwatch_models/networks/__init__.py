"""The networks, defined once in torch. The ONNX files are exports of them."""
