"""Transfer and lifelong reinforcement learning."""
