"""Why the GPU waited for the host: a cause for each sample in a stall, and what they come to."""
