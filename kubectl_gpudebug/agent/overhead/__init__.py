"""What tracing may cost a process, and what is missed to keep to that."""
