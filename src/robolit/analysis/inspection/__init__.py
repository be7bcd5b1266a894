"""What a trained policy looks at and depends on, from recorded frames alone."""
