"""Frames with categories, streams and many targets."""
