"""The laptop-sized host: DINOv2-small and MiniLM, coupled layer by layer to a flow-matching expert."""
