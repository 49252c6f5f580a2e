"""What the commands in scripts/ run or import."""
