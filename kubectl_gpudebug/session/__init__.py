"""Handshake, heartbeat and shutdown between the client and the agent, over any byte stream."""
