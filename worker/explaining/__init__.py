"""What follows the blamed op: its one-op reproducer, its native functions, and remedies."""
