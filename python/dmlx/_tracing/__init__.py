"""What makes a traced function behave as it would on arrays, and tells its author where not."""
