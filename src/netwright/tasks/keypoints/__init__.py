"""Pose estimation: detections that carry keypoints."""
