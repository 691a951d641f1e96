"""What users pass in: arrays, frames, labels, keys and options."""
