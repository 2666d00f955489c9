"""What a thread, a process or a pod was doing."""
