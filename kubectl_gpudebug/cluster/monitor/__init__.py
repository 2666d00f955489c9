"""Installing, inspecting and removing the monitor."""
