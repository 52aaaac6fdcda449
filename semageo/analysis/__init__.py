"""What an analyst does with detections and models: counting, and seeing what the network looked at."""
