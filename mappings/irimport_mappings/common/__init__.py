"""What the rules of every format may share."""
