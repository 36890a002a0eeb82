"""Policy learners, which know nothing of transfer."""
