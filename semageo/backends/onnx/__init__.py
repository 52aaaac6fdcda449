"""ONNX files: running YOLO detectors, and exporting the network."""
