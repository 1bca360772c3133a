"""`overview --compare`, against the table of a real leaf."""
