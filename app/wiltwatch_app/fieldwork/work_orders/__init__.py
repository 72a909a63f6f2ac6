"""Work orders: the trees assigned to a crew, its progress, and what the crew may see and record."""
