"""The frozen cloud alpha, beside the replaced agent."""
