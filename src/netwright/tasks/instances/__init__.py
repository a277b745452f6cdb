"""Instance segmentation: detections that carry a mask."""
