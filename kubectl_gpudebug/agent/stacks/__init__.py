"""What the host's threads are doing: Python stacks through py-spy, and what each thread waits for."""
