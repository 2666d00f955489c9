"""Which of the target's processes can use CUDA, and with which libraries."""
