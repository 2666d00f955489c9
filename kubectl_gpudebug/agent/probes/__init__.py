"""The BPF program, and how it gets onto a process."""
