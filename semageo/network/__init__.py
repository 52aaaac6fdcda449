"""SEMA-YOLO (Wu et al., Remote Sensing 2025, 17, 1917) in plain torch."""
